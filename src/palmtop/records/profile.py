"""The records that `profile` returns and saves. Times are in milliseconds, and a megabyte is 2**20 bytes.

Reports saved by earlier releases must still open, so every new field needs a default.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.records.settings import with_every_setting

Outcome = Literal["recommended", "rejected", "unchecked", "untried"]
"""`unchecked` means that the setting was better, but there were too few real inputs or too little time for the gate."""


@with_every_setting()
class ProfileConfig(BaseModel, frozen=True, protected_namespaces=()):
    """The settings that the model really ran with."""

    model_name: str
    platform: str
    backend: str
    device: str
    precision: str
    threads: int
    uses_threads: bool = True
    """False for a backend that `threads` does not affect."""
    no_fuse: bool
    no_optimize: bool
    accelerator: str | None = None
    preset: str | None = None
    options: dict[str, str] = {}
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
    """The device that a measurement was made on."""

    device: str
    processor: str
    architecture: str
    usable_cpus: int
    system: str
    python_version: str | None
    """None if the model ran without Python, as it does on a phone."""
    palmtop_version: str
    name: str | None = None
    """The maker and model of a phone or board."""
    platform: str | None = None
    """`android`, `ios` or `web`, if it is one of them."""
    details: dict[str, str] = {}


class Startup(BaseModel, frozen=True):
    """How long it takes to get the first result."""

    compile_ms: float | None
    """The time to fetch, import and compile the model, which is done in a separate process."""
    from_cache: bool
    """Whether the timed process found the compiled model in the cache."""
    load_ms: float
    first_run_ms: float
    process_start_to_first_result_ms: float


class LiveTensor(BaseModel, frozen=True):
    name: str
    shape: tuple[int, ...]
    mb: float


class MemoryUsage(BaseModel, frozen=True):
    """The peaks of the whole process's resident memory, and a breakdown of the peak while running."""

    compiling_peak_mb: float | None
    loading_peak_mb: float | None
    running_peak_mb: float | None
    budget_mb: int
    within_budget: bool | None
    weights_mb: float | None = None
    """The size of the packed weights on disk."""
    resident_weights_mb: float | None = None
    """The part of the weights that the runs touched. Most rows of an embedding table are never read."""
    arena_mb: float | None = None
    runtime_mb: float | None = None
    """The rest of the peak: code, libraries, inputs and outputs, and Python where it is used."""
    largest_tensors: list[LiveTensor] = []
    """The largest of the tensors that are live when the arena is fullest."""
    resident_mb: list[tuple[int, float]] = []
    """Pairs of a number of timed runs and the resident memory after them."""
    growth_mb: float | None = None
    """How much resident memory grew from the second quarter of the timed runs to the last quarter."""


class PrecisionChoice(BaseModel, frozen=True):
    """The precision that `auto` chose for each layer, and the agreement on inputs held out from that choice."""

    layers: dict[str, str]
    inputs: str | None
    num_inputs: int | None
    mean: float | None
    worst: float | None
    reason: str | None


class Drift(BaseModel, frozen=True):
    """The typical latency in the first and the last fifth of the timed runs."""

    early_ms: float
    sustained_ms: float
    flagged: bool


class Caution(BaseModel, frozen=True):
    """A warning about the measurement. The message gives the observation, its likely cause, and what to try."""

    kind: Literal["drift", "warmup", "noise", "growth"]
    message: str


class LayerTiming(BaseModel, frozen=True):
    """The time of one layer. The optional fields are None if the backend has no layer table."""

    name: str
    kind: str
    start_ms: float
    ms: float
    """The median over the traced runs."""
    share: float
    """This layer's fraction of the time of all layers, from 0 to 1."""
    precision: str | None = None
    operations: int | None = None
    bytes: int | None = None
    roofline_share: float | None = None
    """The shortest time that the device's measured limits allow, divided by the time that the layer took."""
    bound: Literal["arithmetic", "memory"] | None = None


class Roofline(BaseModel, frozen=True):
    """The device's limits, measured with as many threads as the model ran on."""

    gops: dict[str, float]
    """The peak arithmetic rate in each precision."""
    gb_per_sec: dict[str, float]
    """The peak bandwidth of each memory level, starting with the one nearest to the core."""
    share: float
    """A layer's `roofline_share`, for the whole model."""


class LayerBreakdown(BaseModel, frozen=True):
    """The time of each layer on the largest timed input. It comes from extra runs, because timers slow a run down."""

    layers: list[LayerTiming]
    """The layers in execution order."""
    runs: int
    sum_ms: float
    without_timers_ms: float
    """The median of the main timed runs on the same input."""
    roofline: Roofline | None


class Realtime(BaseModel, frozen=True):
    """How well the model kept up with frames that arrive at a fixed rate."""

    fps: float
    deadline_ms: float
    achieved_fps: float
    missed_deadlines: int
    """Runs that ended after the next frame was due."""
    dropped_frames: int
    """Frames that came while the model was busy."""
    jitter_ms: float
    """The standard deviation of the time from a frame to its result."""


class SensorSample(BaseModel, frozen=True):
    at_ms: float
    """The time since the first timed run began. It is negative for the samples taken while idle."""
    watts: float | None
    celsius: float | None
    clock_mhz: float | None


class Energy(BaseModel, frozen=True):
    source: str | None
    cpu_ms_per_inference: float | None
    joules_per_inference: float | None
    """The energy of one inference, beyond what the idle device uses."""
    watts: float | None
    idle_watts: float | None
    start_celsius: float | None
    peak_celsius: float | None
    battery_percent_per_hour: float | None
    """The battery drain at the measured power, which includes the idle power."""
    samples: list[SensorSample]


class Advice(BaseModel, frozen=True):
    """The result of an A/B test of another setting against this one. The figures are None if it was not tried."""

    flags: str
    outcome: Outcome
    reason: str
    """A phrase that gives the gain, or the reason against the setting."""
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    """The 99% confidence interval of `speedup`."""
    latency_ms: float | None = None
    peak_memory_mb: float | None = None
    memory_saved_mb: float | None = None
    agreement: Agreement | None = None
    """None in fp32."""


class Report(BaseModel, frozen=True):
    """The profile of one model on one device. An operation is one call of `run`, whatever its batch size."""

    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool = False
    """Whether Ctrl-C or an error ended the profile early. The report then holds what had been measured."""
    config: ProfileConfig
    measured_on: Machine
    backend_details: dict[str, str]
    avg_latency_ms: float
    stdev_latency_ms: float | None
    min_latency_ms: float
    median_latency_ms: float
    p90_latency_ms: float | None = None
    p95_latency_ms: float
    p99_latency_ms: float | None = None
    max_latency_ms: float
    throughput_ops_per_sec: float
    total_operations: int
    peak_memory_mb: float | None
    """The higher of the peaks while loading and while running."""
    cpu_usage_percent: float | None
    """100 for each core that was kept busy."""
    startup: Startup
    memory: MemoryUsage
    agreement: Agreement | None
    choice: PrecisionChoice | None = None
    """None unless the precision is `auto`."""
    drift: Drift | None = None
    warnings: list[Caution] = []
    layers: LayerBreakdown | None = None
    realtime: Realtime | None = None
    energy: Energy | None = None
    advice: list[Advice] = []
    """The other settings that were considered, best first."""
    recommendations: list[str]
    """Sentences that give the advice that was not rejected, and what follows from this run's own figures."""
    not_measured: dict[str, str]
    """The reason why each null field is null, by the field's dotted path."""
    latencies_ms: list[float]
    starts_ms: list[float] = []
    """When each timed run began."""


class Fleet(BaseModel, frozen=True):
    """The profiles of one model on several devices."""

    kind: Literal["fleet"] = "fleet"
    schema_version: Literal[1] = 1
    reports: list[Report]
    failures: dict[str, str]
    """The error message of each device that failed."""
