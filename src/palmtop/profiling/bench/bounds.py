"""Finds the limit that bounds a case, and measures it again between the case's runs, as clocks and load change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

from palmtop.backends.probes import AMOUNTS, DONE, Meter, probe_graph, sequential_clock
from palmtop.backends.roofline import HardwareLimits, ProbePlan
from palmtop.compiler import Job
from palmtop.graph import Array, ops
from palmtop.profiling.bench.problems import Problem
from palmtop.profiling.bench.runners import open_runner
from palmtop.profiling.executors.executor import Executor

TRIES = 3


class Demand(NamedTuple):
    """The arithmetic and memory traffic that a case needs from the hardware."""

    arithmetic: str  # the precision that it computes in
    operations: int  # those that its matmul or convolution really does
    read: int  # bytes
    written: int  # bytes


class Bound(NamedTuple):
    """The limit that bounds a case, and how many operations or bytes the case counts against it."""

    kind: Literal["arithmetic", "bandwidth"]
    amount: int
    works: list[ops.Work]  # the probes that measure the limit, which is the rate of the fastest


class LimitProbe(NamedTuple):
    """The device's limits, and a compiled graph that can measure any of them again."""

    limits: HardwareLimits
    probe_plan: ProbePlan
    meter: Meter

    def bound(self, demand: Demand) -> Bound:
        """Return whichever of the arithmetic and bandwidth limits makes the case take longer."""
        moved = demand.read + demand.written
        memory_seconds = self.limits.bandwidth(moved).min_seconds(demand.read, demand.written)
        arithmetic_rate = self.limits.operations.get(demand.arithmetic)
        if arithmetic_rate and demand.operations / arithmetic_rate > memory_seconds:
            return Bound("arithmetic", demand.operations, [ops.Arithmetic(demand.arithmetic)])
        return Bound("bandwidth", moved, _traffic_probes(self.probe_plan, demand.read, demand.written))

    def rate(self, bound: Bound) -> float:
        """Measure the limit now, in operations or bytes a second."""
        return max(self.meter.rates(bound.works, TRIES).values())


@contextmanager
def open_limit_probe(
    executor: Executor, limits: HardwareLimits, problems: Iterable[Problem], precision: str
) -> Iterator[LimitProbe]:
    """Compile one graph with every probe that the problems could need."""
    assert limits.probe_plan
    works: dict[ops.Work, None] = dict.fromkeys(map(ops.Arithmetic, limits.operations))
    for problem in problems:
        for stored in (precision, "fp32"):
            works |= dict.fromkeys(_traffic_probes(limits.probe_plan, *problem.traffic(stored)))
    done: dict[bytes, Array] = {}  # The work done for given amounts is cached, as asking a phone costs a process.

    def clock(amounts: Array, tries: int) -> tuple[Array, float]:
        if amounts.tobytes() not in done:
            done[amounts.tobytes()] = runner.outputs({AMOUNTS: amounts})[DONE]
        return done[amounts.tobytes()], min(runner.time_runs({AMOUNTS: amounts}, tries))

    with open_runner(executor, Job(partial(probe_graph, list(works)), limits.probe_plan.settings)) as runner:
        yield LimitProbe(
            limits, limits.probe_plan, Meter(list(works), sequential_clock(clock), limits.probe_plan.seconds)
        )


def _traffic_probes(probe_plan: ProbePlan, read: int, written: int) -> list[ops.Work]:
    """Return probes that move as many bytes as a case, with about its mix of reads and writes, so caches help alike."""
    size = min(max(read + written, probe_plan.levels[0].working_set), probe_plan.levels[-1].working_set)
    if read > 8 * written:
        mix = (1, 0)
    elif read > 1.5 * written:
        mix = (2, 1)
    else:
        mix = (1, 1)
    return [ops.Traffic(*mix, size, bypass_caches) for bypass_caches in (False, True)]
