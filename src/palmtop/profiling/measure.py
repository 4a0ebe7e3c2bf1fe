"""The steps that touch the model. Each runs in a fresh process, so this module imports as little as it can."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, TypeAlias

from palmtop.machines import memory

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from palmtop.backends import Choice, InputSpec, Model, Settings
    from palmtop.machines.process import Progress

Feed: TypeAlias = "dict[str, NDArray[Any]]"
"""The arrays of one run, by name."""

Loader: TypeAlias = "Callable[..., Model]"
"""`palmtop.compile` with everything bound but `progress`."""

_PROGRESS_SECONDS = 2.0


@dataclass(frozen=True)
class Compiled:
    """What a model takes, and what it cost to compile: None if it was in the cache."""

    inputs: tuple[InputSpec, ...]
    limits: Mapping[str, tuple[int, int | None]]
    seconds: float | None
    peak_mb: float | None


@dataclass(frozen=True)
class Timings:
    """Times are in seconds."""

    settings: Settings
    details: Mapping[str, str]
    from_cache: bool
    load: float
    first_run: float
    start_to_first_result: float
    samples: list[float]
    cpu_percent: float
    loading_peak_mb: float | None
    running_peak_mb: float | None
    """None if the peak could not be reset after loading."""
    last_peak_mb: float | None
    choice: Choice | None


def prepare(load: Loader, progress: Progress) -> Compiled:
    """Download and compile, so that the timed process starts as a user's second start does."""
    start = time.perf_counter()
    with load(progress=progress) as model:
        cost = (None, None) if model.from_cache else (time.perf_counter() - start, memory.peak_mb())
        return Compiled(model.inputs, dict(model.limits), *cost)


def time_runs(
    load: Loader,
    feeds: Sequence[Feed],
    progress: Progress,
    *,
    warmup: int,
    iterations: int,
    process_start: float,
    clock: Callable[[], float] = time.perf_counter,
    cpu_clock: Callable[[], float] = time.process_time,
) -> Timings:
    """Load the model and time it on the feeds in turn. `process_start` was read from `clock` by the parent."""
    start = clock()
    with load(progress=progress) as model:
        load_time = clock() - start
        loading_peak = memory.peak_mb()
        peaks_are_apart = memory.reset_peak()

        def timed_run(feed: Feed) -> float:
            start = clock()
            model.run(feed)
            return clock() - start

        first_run = timed_run(feeds[0])
        start_to_first_result = clock() - process_start
        for feed in islice(cycle(feeds), warmup):
            model.run(feed)

        samples: list[float] = []
        start = last_progress = clock()
        cpu_start = cpu_clock()
        for feed in islice(cycle(feeds), iterations):
            samples.append(timed_run(feed))
            if clock() - last_progress > _PROGRESS_SECONDS:
                progress(f"Timed {len(samples)} of {iterations} runs")
                last_progress = clock()
        cpu_percent = 100 * (cpu_clock() - cpu_start) / (clock() - start)
        last_peak = memory.peak_mb()
        return Timings(
            settings=model.settings,
            details=dict(model.details),
            from_cache=model.from_cache,
            load=load_time,
            first_run=first_run,
            start_to_first_result=start_to_first_result,
            samples=samples,
            cpu_percent=cpu_percent,
            loading_peak_mb=loading_peak,
            running_peak_mb=last_peak if peaks_are_apart else None,
            last_peak_mb=last_peak,
            choice=model.choice,
        )


def collect_outputs(load: Loader, feeds: Sequence[Feed], progress: Progress) -> list[Feed]:
    with load(progress=progress) as model:
        return [model.run(feed) for feed in feeds]
