"""What `bench` returns and saves. Rates are in thousands of millions a second, with a multiply-add as two."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.records.profile import Machine


class BenchConfig(BaseModel, frozen=True):
    backend: str
    precision: str
    threads: int
    accelerator: str | None
    option: dict[str, str]
    num_iterations: int | None
    """None if each case ran for a set time."""


class LevelLimit(BaseModel, frozen=True):
    """The bandwidth of a cache or of memory, over all threads."""

    name: str
    working_set_bytes: int
    read_gbps: float
    read_write_gbps: float
    """Bytes read plus bytes written. Lines that a cache fetches only to overwrite do not count."""


class DeviceLimits(BaseModel, frozen=True):
    arithmetic_gops: dict[str, float]
    bandwidth: list[LevelLimit]


class Figures(BaseModel, frozen=True):
    latency_ms: float
    """The median."""
    gops: float
    """Of the operations that the case is defined by."""
    gbps: float
    operations: int
    operations_done: int | None
    """Of a product, where the backend tells. Winograd's method does fewer than the definition."""
    bytes_moved: int
    bound: Literal["arithmetic", "bandwidth"] | None
    """Which limit is the nearer. None, like the next two, if the limits cannot be measured."""
    limit: float | None
    """In GOP/s or GB/s, as it was measured between this case's runs."""
    share_of_limit: float | None
    """The median over rounds, each of which is held to the limit that was measured right after it."""
    latencies_ms: list[float]


class CaseResult(BaseModel, frozen=True):
    name: str
    group: str
    outcome: Literal["right", "wrong", "unsupported"]
    precision: str
    reason: str | None = None
    error: float | None = None
    """The largest of any element, as a share of the results' root mean square. None if it is not a number."""
    figures: Figures | None = None
    """Only a right result is timed."""


class Bench(BaseModel, frozen=True):
    kind: Literal["bench"] = "bench"
    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool
    config: BenchConfig
    measured_on: Machine
    details: dict[str, str]
    """What the backend says that it ran on."""
    limits: DeviceLimits | None
    cases: list[CaseResult]
    notes: list[str]
