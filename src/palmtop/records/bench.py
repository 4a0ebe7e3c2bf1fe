"""The record that `bench` returns and saves. Rates are in GOP/s and GB/s, and a multiply-add is two operations."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.records.profile import Machine


class BenchConfig(BaseModel, frozen=True):
    """The settings that the cases ran with."""

    backend: str
    precision: str
    threads: int
    accelerator: str | None
    option: dict[str, str]
    num_iterations: int | None
    """The number of timed runs of each case. None if each case ran for a fixed time."""


class LevelLimit(BaseModel, frozen=True):
    """The bandwidth of one cache level or of main memory, summed over all threads."""

    name: str
    working_set_bytes: int
    read_gbps: float
    read_write_gbps: float
    """Bytes read plus bytes written. Lines that a cache fetches only to overwrite do not count."""


class DeviceLimits(BaseModel, frozen=True):
    """The peak arithmetic rate in each precision, and the peak bandwidth of each memory level."""

    arithmetic_gops: dict[str, float]
    bandwidth: list[LevelLimit]


class CaseTiming(BaseModel, frozen=True):
    """How fast a case ran, and how close that is to the device's limit."""

    latency_ms: float
    """The median of the timed runs."""
    gops: float
    """Counts the operations in the case's definition, even if the kernel does fewer."""
    gbps: float
    operations: int
    operations_done: int | None
    """The operations that a matmul or convolution really did, if the backend reports them. Winograd does fewer."""
    bytes_moved: int
    bound: Literal["arithmetic", "bandwidth"] | None
    """Which limit bounds the case. This and the next two fields are None if the limits cannot be measured."""
    limit: float | None
    """That limit in GOP/s or GB/s, as measured between this case's runs."""
    share_of_limit: float | None
    """The fraction of the limit reached: the median over rounds, each compared with the limit measured after it."""
    latencies_ms: list[float]


class CaseResult(BaseModel, frozen=True):
    name: str
    group: str
    outcome: Literal["right", "wrong", "unsupported"]
    precision: str
    reason: str | None = None
    error: float | None = None
    """The largest error of any element, divided by the expected result's root mean square. None if it is not finite."""
    figures: CaseTiming | None = None
    """None unless the result was right, because only right results are timed."""


class Bench(BaseModel, frozen=True):
    kind: Literal["bench"] = "bench"
    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool
    config: BenchConfig
    measured_on: Machine
    details: dict[str, str]
    """The backend's own description of what it ran on."""
    limits: DeviceLimits | None
    cases: list[CaseResult]
    notes: list[str]
