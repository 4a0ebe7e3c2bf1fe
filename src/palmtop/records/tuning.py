"""What `tune` and `compare` return and save, in the units of the report."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.profile import Machine

Goal = Literal["latency", "memory", "energy"]


class CandidateResult(BaseModel, frozen=True):
    """One setting that `tune` tried. The figures are None if it could not run."""

    flags: str
    backend: str
    precision: str
    threads: int
    latency_ms: float | None = None
    p95_latency_ms: float | None = None
    peak_memory_mb: float | None = None
    joules_per_inference: float | None = None
    turns: int | None = None
    """How many processes the figures come from."""
    agreement: Agreement | None = None
    """None in fp32."""
    objections: list[str] = []
    """Why it cannot be picked: the gate, the budget, the deadline, or its error."""


class TunedSettings(BaseModel, frozen=True):
    """What `--config` reads, under the options' names."""

    model: str | None
    platform: str
    backend: str
    precision: str
    threads: int
    no_fuse: bool
    no_optimize: bool
    accelerator: str | None
    preset: str | None
    option: dict[str, str]
    inputs: str | None
    batch_size: int | None
    seq_length: int | None
    shape: dict[str, tuple[int, ...]]


class Tuning(BaseModel, frozen=True, protected_namespaces=()):
    kind: Literal["tune"] = "tune"
    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool
    model_name: str
    settings: TunedSettings | None
    """None if no candidate met the constraints."""
    inputs: str
    """What the gate was applied on, as in a report."""
    metric: str | None = None
    """The name of the user's metric. It is a note, and is never imported."""
    measured_on: Machine
    goal: Goal
    budget_mb: int
    deadline_ms: float | None
    candidates: list[CandidateResult]
    """Best first, so the first is the pick if there is one."""
    notes: list[str]


class Side(BaseModel, frozen=True, protected_namespaces=()):
    label: str
    model_name: str | None = None
    measured_on: Machine
    latency_ms: float
    latencies_ms: list[float]
    """The typical latency of each process."""
    peak_memory_mb: float | None
    agreement: Agreement | None


class Comparison(BaseModel, frozen=True):
    """The verdict and the ratio are of the second side against the first: a ratio of 1.1 takes 10% longer."""

    kind: Literal["compare"] = "compare"
    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool
    first: Side
    second: Side
    method: Literal["interleaved", "saved reports"]
    verdict: Literal["faster", "slower", "cannot tell"]
    ratio: float
    interval: tuple[float, float]
    """At 99%."""
    fail_if_slower: float | None
    agreement: Agreement | None = None
    """Of the second side's outputs with the first's. None for saved reports, or outputs that cannot be compared."""
    differences: list[str] = []
    """Why the second side's outputs do not count as the same as the first's. Empty if they do, or for saved reports."""
    fail_if_different: bool = False
    failed: bool
    notes: list[str]

    @property
    def too_slow(self) -> bool:
        return is_too_slow(self.verdict, self.ratio, self.fail_if_slower)


def is_too_slow(verdict: str, ratio: float, allowed_percent: float | None) -> bool:
    return allowed_percent is not None and verdict == "slower" and ratio > 1 + allowed_percent / 100
