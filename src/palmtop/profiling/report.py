"""The one typed report. Times are in milliseconds, and a megabyte is 2**20 bytes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.profiling.agreement import Agreement


class Config(BaseModel, frozen=True, protected_namespaces=()):
    """The settings that really ran."""

    model_name: str
    platform: str
    backend: str
    device: str
    precision: str
    threads: int
    no_fuse: bool
    no_optimize: bool
    batch_size: int | None
    sequence_length: int | None
    input_shapes: list[dict[str, tuple[int, ...]]]
    """Each set of shapes that was timed."""
    inputs: str
    """A path, "given arrays", "built-in texts" or "generated"."""
    num_timed_inputs: int
    num_iterations: int
    warmup_iterations: int
    profiling_mode: str


class Machine(BaseModel, frozen=True):
    device: str
    processor: str
    architecture: str
    usable_cpus: int
    system: str
    python_version: str
    palmtop_version: str


class Startup(BaseModel, frozen=True):
    compile_ms: float | None
    """Fetching, importing and compiling the model, in a process of its own."""
    from_cache: bool
    """Whether the timed process found the compiled model in the cache."""
    load_ms: float
    first_run_ms: float
    process_start_to_first_result_ms: float


class Memory(BaseModel, frozen=True):
    """Peaks of the whole process's resident memory, Python included."""

    compiling_peak_mb: float | None
    loading_peak_mb: float | None
    running_peak_mb: float | None
    budget_mb: int
    within_budget: bool | None


class PrecisionChoice(BaseModel, frozen=True):
    """What `auto` chose, and the agreement on the inputs that it chose on. See `backends.Choice`."""

    layers: dict[str, str]
    inputs: str | None
    num_inputs: int | None
    mean: float | None
    worst: float | None
    reason: str | None


class Report(BaseModel, frozen=True):
    """An operation is one inference: one call of `run`, whatever its batch size."""

    schema_version: Literal[1] = 1
    created_at: datetime
    config: Config
    measured_on: Machine
    backend_details: dict[str, str]
    avg_latency_ms: float
    stdev_latency_ms: float | None
    min_latency_ms: float
    median_latency_ms: float
    p95_latency_ms: float
    max_latency_ms: float
    throughput_ops_per_sec: float
    total_operations: int
    peak_memory_mb: float | None
    """The higher of the peaks while loading and while running."""
    cpu_usage_percent: float
    """100 for each core that was kept busy."""
    startup: Startup
    memory: Memory
    agreement: Agreement | None
    choice: PrecisionChoice | None = None
    """None unless the precision is `auto`."""
    recommendations: list[str]
    not_measured: dict[str, str]
    """The reason for each null, by its dotted path."""
    latencies_ms: list[float]
