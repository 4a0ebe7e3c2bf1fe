"""The steps that touch a model on this machine. Each runs in a fresh process, so this module imports little."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle, islice
from typing import TYPE_CHECKING, NamedTuple

from palmtop.backends import cache
from palmtop.compiler import Compilation, Job
from palmtop.errors import UnsupportedError
from palmtop.events import Batch, Event, Finished, Loaded, Schedule, Traced
from palmtop.inputs import Feed
from palmtop.machines import memory
from palmtop.machines.load import busy_seconds
from palmtop.options import MAX_RUNS, silent
from palmtop.profiling.executors.executor import CompiledModel

if TYPE_CHECKING:
    from palmtop.backends.model import Model
    from palmtop.machines.process import Progress

_MAX_RUNS_PER_BATCH = 4096


class Clock(NamedTuple):
    """The sources of time, which tests replace with scripted ones."""

    now: Callable[[], float] = time.perf_counter
    cpu: Callable[[], float] = time.process_time
    sleep: Callable[[float], None] = time.sleep


def load(job: Job, progress: Progress = silent) -> Model:
    return Compilation(job, progress).load()


def compile(job: Job, progress: Progress) -> CompiledModel:
    """Download and compile the model into the cache, so that the timed process makes a warm start."""
    start = time.perf_counter()
    with load(job, progress) as model:
        cost = (None, None) if model.from_cache else (time.perf_counter() - start, memory.peak_mb())
        return CompiledModel(job, model.signature, model.details, model.choice, model.layer_table, *cost)


def collect_outputs(job: Job, feeds: Sequence[Feed], progress: Progress) -> list[Feed]:
    with load(job) as model:
        return [model.run(feed) for feed in feeds]


def time_runs(
    load: Callable[[], Model],
    feeds: Sequence[Feed],
    schedule: Schedule,
    process_start: float,
    send: Callable[[Event], None],
    clock: Clock = Clock(),  # noqa: B008
) -> None:
    """Load a model, run the schedule, and `send` each event as it happens.

    `process_start` is when the parent started this process, by the same clock.
    """
    start = clock.now()
    with load() as model:
        load_time = clock.now() - start
        loading_peak = memory.peak_mb()
        was_reset = memory.reset_peak()
        start = clock.now()
        model.run(feeds[0])
        end = clock.now()
        send(Loaded(load_time, end - start, end - process_start, loading_peak, was_reset, model.from_cache))

        for feed in islice(_paced(feeds, schedule.period, clock.now(), clock), schedule.warmup):
            model.run(feed)
        for batch in _timed_batches(model, feeds, schedule, clock):
            send(batch)
        details = model.details
        try:
            for _ in range(schedule.traced):
                send(Traced(model.trace(feeds[0])))
        except UnsupportedError as error:
            send(Traced((), str(error)))
        send(Finished(details, memory.mapped_mb(cache.SUFFIX)))


def _timed_batches(model: Model, feeds: Sequence[Feed], schedule: Schedule, clock: Clock) -> Iterator[Batch]:
    """Make the timed runs, and yield their times in batches, so that they do not add to this process's memory."""
    starts: list[float] = []
    seconds: list[float] = []
    now = clock.now
    first_busy = busy_seconds()
    first_cpu = clock.cpu()
    origin = last_sent = now()
    for runs, feed in zip(count(1), _paced(feeds, schedule.period, origin, clock)):
        start = now()
        model.run(feed)
        end = now()
        starts.append(start - origin)
        seconds.append(end - start)
        done = runs >= schedule.iterations and (end - origin >= schedule.min_seconds or runs >= MAX_RUNS)
        if done or end - last_sent >= schedule.batch_seconds or len(seconds) == _MAX_RUNS_PER_BATCH:
            cpu = clock.cpu() - first_cpu
            busy = busy_seconds()
            others = None if busy is None or first_busy is None else max(0.0, busy - first_busy - cpu)
            yield Batch(starts, seconds, cpu, memory.peak_mb(), memory.resident_mb(), others)
            starts, seconds = [], []
            last_sent = now()
        if done:
            return


def _paced(feeds: Sequence[Feed], period: float, origin: float, clock: Clock) -> Iterator[Feed]:
    """Yield the feeds over and over. With a period, wait for its next multiple before each one.

    That is how a camera delivers frames: those that come while the model is busy are lost.
    """
    for feed in cycle(feeds):
        if period:
            clock.sleep(period - (clock.now() - origin) % period)
        yield feed
