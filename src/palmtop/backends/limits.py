"""The most that a device can do, found by timing `ops.Probe` through the same path as any model.

A backend that has a kernel for the probe says what to ask of it in a `Probing`. Whatever can run a graph, here or on
a phone, is a `Clock`. No probe shares code with the kernels that are judged against it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from palmtop.backends.backend import Probeable, find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import PRECISIONS, Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array, Graph, Input, ops
from palmtop.hardware import Caches, Processor

AMOUNTS, DONE = "amounts", "done"  # the probe graph's input and output
FIRST_AMOUNT = 2e7
"""Operations or bytes: a few milliseconds on the slowest board."""
TRIES = 5
MIXES = ((1, 1), (2, 1))
"""Arrays read and written, as by an activation and by an addition."""
MEMORY_WORKING_SETS = (128 << 20, 512 << 20)
"""The least is far beyond any phone's caches, which often go unreported, and the most still fits a small machine."""

Timed: TypeAlias = tuple[Array, float]
"""What the probe graph gave, and the seconds of its fastest run."""
Clock: TypeAlias = Callable[[Sequence[Array], int], list[Timed]]
"""Runs the probe graph so many times on each of these amounts. It gets them together, as a call to a phone is slow."""


class Level(NamedTuple):
    """A cache, or memory, whose `capacity` is None. Sizes are in bytes, over all threads."""

    name: str
    capacity: int | None
    working_set: int  # that it is measured with


class Probing(NamedTuple):
    """How a backend's hardware is measured."""

    settings: Settings  # for the probe graph: an engine that only borrows the CPU names the cpu backend
    levels: tuple[Level, ...]  # nearest first
    seconds: float = 0.003  # of one run: long enough that starting it counts for under a hundredth


class Bandwidth(NamedTuple):
    """Bytes a second. `mixed` counts those read plus those written, in the fastest of `MIXES`."""

    name: str
    capacity: int | None
    working_set: int
    read: float
    mixed: float

    def least_seconds(self, read: float, written: float) -> float:
        return max(read / self.read, (read + written) / max(self.read, self.mixed))


class Limits(NamedTuple):
    operations: dict[str, float]  # a second on all threads, for each precision that the device has
    bandwidths: tuple[Bandwidth, ...]  # nearest first, and memory last
    probing: Probing | None = None  # how they were measured, so that they can be again

    def bandwidth(self, working_set: float) -> Bandwidth:
        """The level that bounds a step with so many bytes in use. A cache still serves much of twice its size."""
        return next(level for level in self.bandwidths if not level.capacity or working_set <= 2 * level.capacity)


def probing_of(settings: Settings, processor: Processor) -> Probing:
    if not isinstance(backend := find_backend(settings.backend), Probeable):
        raise UnsupportedError(f"The {settings.backend} backend cannot run a bare loop, so its limits are not known.")
    return backend.probing(settings, processor)


def cpu_levels(caches: Caches, threads: int) -> tuple[Level, ...]:
    """Each cache is measured well inside its size, and well outside the one before."""
    l1, l2 = caches.l1 * threads, caches.l2 * threads
    levels = [Level("L1", l1, l1 // 2), Level("L2", l2, l2 // 2)]
    if caches.l3 >= 4 * l2:
        levels.append(Level("L3", caches.l3, max(caches.l3 // 4, 3 * l2)))
    least, most = MEMORY_WORKING_SETS
    return *levels, Level("memory", None, min(max(8 * (caches.l3 + l2), least), most))


def _traffic(level: Level) -> list[ops.Traffic]:
    """Reading alone, and then each of the mixes."""
    return [ops.Traffic(*mix, level.working_set, bypass_caches=level.capacity is None) for mix in ((1, 0), *MIXES)]


def works_for(probing: Probing) -> list[ops.Work]:
    """All that `read_limits` needs."""
    works: list[ops.Work] = [ops.Arithmetic(precision) for precision in PRECISIONS if precision != "auto"]
    for level in probing.levels:
        works += _traffic(level)
    return works


def read_limits(probing: Probing, rates: Mapping[ops.Work, float]) -> Limits:
    operations = {work.precision: rate for work, rate in rates.items() if isinstance(work, ops.Arithmetic) and rate}
    bandwidths = []
    for level in probing.levels:
        read, *mixed = (rates[work] for work in _traffic(level))
        bandwidths.append(Bandwidth(*level, read, max(mixed)))
    return Limits(operations, tuple(bandwidths), probing)


def probe_graph(works: Iterable[ops.Work]) -> Graph:
    probe = ops.Probe(tuple(works))
    amounts = Input(AMOUNTS, FLOAT32, (len(probe.works),))()
    return Graph((amounts,), {DONE: probe(amounts, name="probe")})


class Meter:
    """Times the works of one probe graph, as often as it is asked."""

    def __init__(self, works: Sequence[ops.Work], clock: Clock, seconds: float) -> None:
        self.works, self._clock, self._seconds = list(works), clock, seconds
        self._amounts: dict[ops.Work, float] = {}

    def rates(self, works: Sequence[ops.Work], tries: int = TRIES) -> dict[ops.Work, float]:
        """Operations or bytes a second, or 0 for a work that the device cannot do."""
        self._find_amounts(work for work in works if work not in self._amounts)
        timed = self._time({work: self._amounts[work] for work in works}, tries)
        return {work: done / seconds for work, done, seconds in timed}

    def _find_amounts(self, works: Iterable[ops.Work]) -> None:
        """Each takes long enough, and is at least one whole sweep, or a run could find all that it reads in a cache."""
        amounts = {work: max(FIRST_AMOUNT, work.working_set if isinstance(work, ops.Traffic) else 0) for work in works}
        while amounts:
            for work, done, seconds in self._time(amounts, 2):
                if not done or seconds > self._seconds / 2:
                    self._amounts[work] = max(amounts.pop(work), done * self._seconds / seconds)
                else:
                    amounts[work] = done * self._seconds / seconds

    def _time(self, amounts: Mapping[ops.Work, float], tries: int) -> list[tuple[ops.Work, float, float]]:
        asked = [np.array([amount * (x == work) for x in self.works], FLOAT32) for work, amount in amounts.items()]
        timed = zip(amounts, self._clock(asked, tries), strict=True)
        return [(work, float(done[self.works.index(work)]), seconds) for work, (done, seconds) in timed]


def in_turn(time_one: Callable[[Array, int], Timed]) -> Clock:
    return lambda asked, tries: [time_one(amounts, tries) for amounts in asked]


@contextmanager
def local_clock(graph: Graph, settings: Settings) -> Iterator[Clock]:
    def time_one(amounts: Array, tries: int) -> Timed:
        seconds = []
        for _ in range(tries):
            start = time.perf_counter()
            done = model.run({AMOUNTS: amounts})[DONE]
            seconds.append(time.perf_counter() - start)
        return done, min(seconds)

    with compile_graph(graph, settings) as model:
        yield in_turn(time_one)


def measure_limits(probing: Probing, clock: Clock | None = None) -> Limits:
    """On this machine, or by a clock that runs `probe_graph(works_for(probing))` elsewhere."""
    works = works_for(probing)
    if clock is None:
        with local_clock(probe_graph(works), probing.settings) as here:
            return measure_limits(probing, here)
    return read_limits(probing, Meter(works, clock, probing.seconds).rates(works))
