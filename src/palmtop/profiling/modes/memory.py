"""Breaks the peak memory down into its parts, and checks whether memory keeps growing."""

from statistics import median

from palmtop.backends.layer_table import LayerTable
from palmtop.graph.dims import fixed
from palmtop.inputs.workload import evenly_spaced
from palmtop.machines.memory import MB
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.timings import Timings
from palmtop.records.profile import Caution, LiveTensor, MemoryUsage

MAX_TENSORS = 10
MAX_POINTS = 200  # of resident memory over time, in a report
MIN_POINTS = 8  # to estimate growth from
LEAK_MB = 1.0
NO_PEAK = "this system does not report a process's peak memory"
CACHED = "the model was already compiled"


def account_for_memory(
    timings: Timings, compiled: CompiledModel, layer_table: LayerTable | None, budget_mb: int, gaps: dict[str, str]
) -> tuple[MemoryUsage, list[Caution]]:
    """Return the memory figures, and a warning if memory grew. `layer_table` must be at the largest feed's sizes."""
    assert timings.loaded and timings.last
    peak = timings.peak_mb
    running = timings.last.peak_mb if timings.loaded.peak_was_reset else None
    resident_weights = timings.finished.resident_weights_mb if timings.finished and layer_table else None
    arena = layer_table.arena_bytes / MB if layer_table else None
    runtime = None
    if running is not None and resident_weights is not None and arena is not None:
        runtime = running - resident_weights - arena
    memory = MemoryUsage(
        compiling_peak_mb=compiled.compile_peak_mb,
        loading_peak_mb=timings.loaded.loading_peak_mb,
        running_peak_mb=running,
        budget_mb=budget_mb,
        within_budget=None if peak is None else peak <= budget_mb,
        weights_mb=layer_table.weight_bytes / MB if layer_table else None,
        resident_weights_mb=resident_weights,
        arena_mb=arena,
        runtime_mb=runtime if runtime and runtime > 0 else None,
        largest_tensors=largest_tensors(layer_table) if layer_table else [],
        resident_mb=evenly_spaced(timings.resident_mb[::-1], MAX_POINTS)[::-1],
        growth_mb=_growth([mb for _, mb in timings.resident_mb]),
    )
    unknown = "the backend does not say how it lays out memory"
    weights_unknown = "the system does not show which memory holds the weights" if layer_table else unknown
    reasons = {
        "compiling_peak_mb": CACHED if compiled.compile_seconds is None else NO_PEAK,
        "running_peak_mb": NO_PEAK if peak is None else "this system cannot reset the peak after loading",
        "growth_mb": "memory was sampled too few times: --mode memory samples it after every run",
        **dict.fromkeys(("loading_peak_mb", "within_budget"), NO_PEAK),
        **dict.fromkeys(("weights_mb", "arena_mb"), unknown),
        **dict.fromkeys(("resident_weights_mb", "runtime_mb"), weights_unknown),
    }
    gaps |= {f"memory.{name}": reason for name, reason in reasons.items()}
    if (memory.growth_mb or 0) < LEAK_MB:
        return memory, []
    message = (
        f"Memory grew by {memory.growth_mb:.1f} MB after the first quarter of the runs: the backend leaks, or keeps "
        "something for each shape. Raise --iterations to see whether it levels off."
    )
    return memory, [Caution(kind="growth", message=message)]


def _growth(resident: list[float]) -> float | None:
    """Return the growth from the second quarter to the last, by medians, as an allocator's use varies between runs."""
    if len(resident) < MIN_POINTS:
        return None
    quarter = len(resident) // 4
    return median(resident[-quarter:]) - median(resident[quarter : 2 * quarter])


def largest_tensors(layer_table: LayerTable) -> list[LiveTensor]:
    return [
        LiveTensor(name=tensor.name, shape=tuple(map(fixed, tensor.shape)), mb=fixed(tensor.bytes) / MB)
        for tensor in layer_table.tensors_at_peak[:MAX_TENSORS]
    ]
