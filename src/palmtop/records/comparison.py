"""The record that `compare` returns and saves. Its units are those of a profile."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.profile import Machine


class ComparisonSide(BaseModel, frozen=True, protected_namespaces=()):
    """One of the two settings or saved reports that were compared."""

    label: str
    model_name: str | None = None
    measured_on: Machine
    latency_ms: float
    latencies_ms: list[float]
    """The typical latency of each sample. Each sample is timed in a fresh process."""
    peak_memory_mb: float | None
    agreement: Agreement | None


class Comparison(BaseModel, frozen=True):
    """How the second side compares with the first. A ratio of 1.1 means that the second takes 10% longer."""

    kind: Literal["compare"] = "compare"
    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool
    first: ComparisonSide
    second: ComparisonSide
    method: Literal["interleaved", "saved reports"]
    verdict: Literal["faster", "slower", "cannot tell"]
    ratio: float
    interval: tuple[float, float]
    """The 99% confidence interval of `ratio`."""
    fail_if_slower: float | None
    agreement: Agreement | None = None
    """How well the two sides' outputs agree. None for saved reports, or if the outputs cannot be compared."""
    differences: list[str] = []
    """Why the second side's outputs do not count as the same as the first's. Empty if they do, or for saved reports."""
    fail_if_different: bool = False
    failed: bool
    notes: list[str]

    @property
    def too_slow(self) -> bool:
        return is_too_slow(self.verdict, self.ratio, self.fail_if_slower)


def is_too_slow(verdict: str, ratio: float, allowed_percent: float | None) -> bool:
    """Whether `--fail-if-slower` fails: the slowdown is certain, and its estimate is more than is allowed."""
    return allowed_percent is not None and verdict == "slower" and ratio > 1 + allowed_percent / 100
