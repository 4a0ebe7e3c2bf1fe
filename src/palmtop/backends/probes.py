"""Measures a device's roofline, by timing `ops.Probe` through the same path as any model.

A probe graph holds a list of works, each a bare loop of arithmetic or of memory traffic. Its input says how many
operations or bytes of each work to do, and its output says how many were really done. Anything that can time such a
graph, here or on a phone, is a `Clock`. No probe shares code with the kernels that are judged against it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from palmtop.backends.compilation import compile_graph
from palmtop.backends.roofline import Bandwidth, HardwareLimits, MemoryLevel, ProbePlan
from palmtop.backends.settings import PRECISIONS, Settings
from palmtop.graph import FLOAT32, Array, Graph, Input, ops

AMOUNTS = "amounts"  # the probe graph's input
DONE = "done"  # the probe graph's output
FIRST_AMOUNT = 2e7
"""The operations or bytes that calibration starts from: a few milliseconds on the slowest board."""
TRIES = 5
READ_WRITE_MIXES = ((1, 1), (2, 1))
"""How many arrays are read and how many written, as by an activation and by an addition."""

Timed: TypeAlias = tuple[Array, float]
"""The probe graph's output, and the seconds of its fastest run."""
Clock: TypeAlias = Callable[[Sequence[Array], int], list[Timed]]
"""Runs the probe graph so many times on each input. It is given all the inputs at once, as calling a phone is slow."""


def measure_limits(plan: ProbePlan, clock: Clock | None = None) -> HardwareLimits:
    """Measure this machine, or another by a clock that runs `probe_graph(works_for(plan))` there."""
    works = works_for(plan)
    if clock is None:
        with local_clock(probe_graph(works), plan.settings) as here:
            return measure_limits(plan, here)
    return limits_from_rates(plan, Meter(works, clock, plan.seconds).rates(works))


def works_for(plan: ProbePlan) -> list[ops.Work]:
    """Every work whose rate `limits_from_rates` needs."""
    works: list[ops.Work] = [ops.Arithmetic(precision) for precision in PRECISIONS if precision != "auto"]
    for level in plan.levels:
        works += _traffic(level)
    return works


def limits_from_rates(plan: ProbePlan, rates: Mapping[ops.Work, float]) -> HardwareLimits:
    operations = {work.precision: rate for work, rate in rates.items() if isinstance(work, ops.Arithmetic) and rate}
    bandwidths = []
    for level in plan.levels:
        read, *mixed = (rates[work] for work in _traffic(level))
        bandwidths.append(Bandwidth(*level, read, max(mixed)))
    return HardwareLimits(operations, tuple(bandwidths), plan)


def _traffic(level: MemoryLevel) -> list[ops.Traffic]:
    """The works that measure a level: reading alone, and then each of the mixes."""
    mixes = ((1, 0), *READ_WRITE_MIXES)
    return [ops.Traffic(*mix, level.working_set, bypass_caches=level.capacity is None) for mix in mixes]


def probe_graph(works: Iterable[ops.Work]) -> Graph:
    probe = ops.Probe(tuple(works))
    amounts = Input(AMOUNTS, FLOAT32, (len(probe.works),))()
    return Graph((amounts,), {DONE: probe(amounts, name="probe")})


class Meter:
    """Measures the rates of the works in one probe graph, with runs that each take about `seconds`."""

    def __init__(self, works: Sequence[ops.Work], clock: Clock, seconds: float) -> None:
        self.works = list(works)
        self._clock = clock
        self._seconds = seconds
        self._amounts: dict[ops.Work, float] = {}

    def rates(self, works: Sequence[ops.Work], tries: int = TRIES) -> dict[ops.Work, float]:
        """The operations or bytes a second of each work, or 0 for one that the device cannot do."""
        self._calibrate(work for work in works if work not in self._amounts)
        timed = self._time({work: self._amounts[work] for work in works}, tries)
        return {work: done / seconds for work, done, seconds in timed}

    def _calibrate(self, works: Iterable[ops.Work]) -> None:
        """Find an amount of each work that takes long enough to time.

        Traffic covers its working set at least once, or a run could find all that it reads in a nearer cache.
        """
        pending = {work: max(FIRST_AMOUNT, work.working_set if isinstance(work, ops.Traffic) else 0) for work in works}
        while pending:
            for work, done, seconds in self._time(pending, tries=2):
                scaled = done * self._seconds / seconds
                if not done or seconds > self._seconds / 2:
                    self._amounts[work] = max(pending.pop(work), scaled)
                else:
                    pending[work] = scaled

    def _time(self, amounts: Mapping[ops.Work, float], tries: int) -> list[tuple[ops.Work, float, float]]:
        """Run each work by itself. Returns each with the amount that was done and the seconds that it took."""
        inputs = [
            np.array([amount if other == work else 0 for other in self.works], FLOAT32)
            for work, amount in amounts.items()
        ]
        timed = zip(amounts, self._clock(inputs, tries), strict=True)
        return [(work, float(done[self.works.index(work)]), seconds) for work, (done, seconds) in timed]


def sequential_clock(time_one: Callable[[Array, int], Timed]) -> Clock:
    """Make a clock from a function that times one input."""
    return lambda inputs, tries: [time_one(amounts, tries) for amounts in inputs]


@contextmanager
def local_clock(graph: Graph, settings: Settings) -> Iterator[Clock]:
    """A clock that runs the probe graph in this process."""

    def time_one(amounts: Array, tries: int) -> Timed:
        seconds = []
        for _ in range(tries):
            start = time.perf_counter()
            done = model.run({AMOUNTS: amounts})[DONE]
            seconds.append(time.perf_counter() - start)
        return done, min(seconds)

    with compile_graph(graph, settings) as model:
        yield sequential_clock(time_one)
