"""The one typed report. Times are in milliseconds, and a megabyte is 2**20 bytes.

Saved reports must keep opening, so a field that is added has a default.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement

Outcome = Literal["recommended", "rejected", "unchecked", "untried"]
"""`unchecked` gained, but there were too few real inputs for the gate, or too little time."""


class Config(BaseModel, frozen=True, protected_namespaces=()):
    """The settings that really ran."""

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
    device: str
    processor: str
    architecture: str
    usable_cpus: int
    system: str
    python_version: str | None
    """None where the model ran with no Python."""
    palmtop_version: str
    name: str | None = None
    """The maker and model of a phone or board."""
    platform: str | None = None
    """`android`, `ios` or `web`, if it is one of them."""
    details: dict[str, str] = {}


class Startup(BaseModel, frozen=True):
    compile_ms: float | None
    """Fetching, importing and compiling the model, in a process of its own."""
    from_cache: bool
    """Whether the timed process found the compiled model in the cache."""
    load_ms: float
    first_run_ms: float
    process_start_to_first_result_ms: float


class LiveTensor(BaseModel, frozen=True):
    name: str
    shape: tuple[int, ...]
    mb: float


class Memory(BaseModel, frozen=True):
    """Peaks of the whole process's resident memory, and the parts of the peak while running."""

    compiling_peak_mb: float | None
    loading_peak_mb: float | None
    running_peak_mb: float | None
    budget_mb: int
    within_budget: bool | None
    weights_mb: float | None = None
    """As they are packed on disk."""
    resident_weights_mb: float | None = None
    """The part that runs touched. Most rows of an embedding table never are."""
    arena_mb: float | None = None
    runtime_mb: float | None = None
    """The rest: code, libraries, inputs and outputs, and Python where it is used."""
    largest_tensors: list[LiveTensor] = []
    """Of those alive at the fullest moment."""
    resident_mb: list[tuple[int, float]] = []
    """After so many timed runs."""
    growth_mb: float | None = None
    """From the second quarter of the timed runs to the last."""


class PrecisionChoice(BaseModel, frozen=True):
    """What `auto` chose, and the agreement on the inputs that were held out from the choice. See `backends.Choice`."""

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
    """What was observed, its likely cause, and what to try."""

    kind: Literal["drift", "warmup", "noise", "growth"]
    message: str


class Layer(BaseModel, frozen=True):
    """All but the time is None for a backend that does not describe its layers."""

    name: str
    kind: str
    start_ms: float
    ms: float
    """The median over the traced runs."""
    share: float
    """Of the sum over all layers, from 0 to 1."""
    precision: str | None = None
    operations: int | None = None
    bytes: int | None = None
    roofline_share: float | None = None
    """The least time that the device's measured limits allow, over the time that it took."""
    bound: Literal["arithmetic", "memory"] | None = None


class Roofline(BaseModel, frozen=True):
    """The device's limits, measured with the same threads."""

    gops: dict[str, float]
    """By precision."""
    gb_per_sec: dict[str, float]
    """By level, nearest first."""
    share: float
    """Of the whole model, as for a layer."""


class Layers(BaseModel, frozen=True):
    """From separate runs on the largest timed input, with timers that the headline's runs do not have."""

    layers: list[Layer]
    """In the order that they run."""
    runs: int
    sum_ms: float
    without_timers_ms: float
    """The median of the headline's runs on the same input."""
    roofline: Roofline | None


class Realtime(BaseModel, frozen=True):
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
    """From the first timed run. The idle samples come before it."""
    watts: float | None
    celsius: float | None
    clock_mhz: float | None


class Energy(BaseModel, frozen=True):
    source: str | None
    cpu_ms_per_inference: float | None
    joules_per_inference: float | None
    """Above idle."""
    watts: float | None
    idle_watts: float | None
    start_celsius: float | None
    peak_celsius: float | None
    battery_percent_per_hour: float | None
    """At the measured power, idle included."""
    samples: list[SensorSample]


class Advice(BaseModel, frozen=True):
    """Another setting, timed in turns with this one. The figures are None if it was not tried."""

    flags: str
    outcome: Outcome
    reason: str
    """The gain or the objection, as a phrase."""
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    """At 99%."""
    latency_ms: float | None = None
    peak_memory_mb: float | None = None
    memory_saved_mb: float | None = None
    agreement: Agreement | None = None
    """None in fp32."""


class Report(BaseModel, frozen=True):
    """An operation is one inference: one call of `run`, whatever its batch size."""

    schema_version: Literal[1] = 1
    created_at: datetime
    interrupted: bool = False
    """Ctrl-C or an error came first, and the report holds what had been measured."""
    config: Config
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
    memory: Memory
    agreement: Agreement | None
    choice: PrecisionChoice | None = None
    """None unless the precision is `auto`."""
    drift: Drift | None = None
    warnings: list[Caution] = []
    layers: Layers | None = None
    realtime: Realtime | None = None
    energy: Energy | None = None
    advice: list[Advice] = []
    """Best first."""
    recommendations: list[str]
    """As sentences: the advice that was not rejected, and what this run itself calls for."""
    not_measured: dict[str, str]
    """The reason for each null, by its dotted path."""
    latencies_ms: list[float]
    starts_ms: list[float] = []
    """When each timed run began."""


class Fleet(BaseModel, frozen=True):
    """One model on several devices."""

    kind: Literal["fleet"] = "fleet"
    schema_version: Literal[1] = 1
    reports: list[Report]
    failures: dict[str, str]
    """The error, by device."""
