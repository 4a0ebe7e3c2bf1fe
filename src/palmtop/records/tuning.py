"""The record that `tune` returns and saves. Its units are those of a profile."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.profile import Machine
from palmtop.records.settings import with_every_setting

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
    """The number of samples behind the figures. Each sample is timed in a fresh process."""
    agreement: Agreement | None = None
    """None in fp32."""
    objections: list[str] = []
    """Why it cannot be picked: it fails the gate, exceeds the memory budget, misses the deadline, or cannot run."""


@with_every_setting(but=("options",))
class TunedSettings(BaseModel, frozen=True):
    """The chosen settings, which `--config` reads. The fields are named after the command-line options."""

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
    """The inputs that the gate was applied on, described as in a profile."""
    metric: str | None = None
    """The name of the user's metric. It is only for information: opening the record never imports it."""
    measured_on: Machine
    goal: Goal
    budget_mb: int
    deadline_ms: float | None
    candidates: list[CandidateResult]
    """Every setting that was tried, best first. If one was picked, it is the first."""
    notes: list[str]
