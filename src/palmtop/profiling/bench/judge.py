"""The limits that a case is held to, measured again between its runs because clocks and neighbours change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

from palmtop.backends.probes import AMOUNTS, DONE, Meter, probe_graph, sequential_clock
from palmtop.backends.roofline import HardwareLimits, ProbePlan
from palmtop.compiler import Job
from palmtop.graph import Array, ops
from palmtop.profiling.bench.problems import Problem
from palmtop.profiling.bench.sessions import open_session
from palmtop.profiling.executors.executor import Executor

TRIES = 3


class Demand(NamedTuple):
    """What a case asks of the hardware."""

    arithmetic: str
    operations: int  # that its products really do
    read: int
    written: int


class Bound(NamedTuple):
    kind: Literal["arithmetic", "bandwidth"]
    amount: int
    works: list[ops.Work]  # the fastest of which sets the limit


class Judge(NamedTuple):
    limits: HardwareLimits
    probing: ProbePlan
    meter: Meter

    def bound(self, demand: Demand) -> Bound:
        """The limit that leaves the case the less room."""
        moved = demand.read + demand.written
        moving = self.limits.bandwidth(moved).min_seconds(demand.read, demand.written)
        if (rate := self.limits.operations.get(demand.arithmetic)) and demand.operations / rate > moving:
            return Bound("arithmetic", demand.operations, [ops.Arithmetic(demand.arithmetic)])
        return Bound("bandwidth", moved, _like_traffic(self.probing, demand.read, demand.written))

    def rate(self, bound: Bound) -> float:
        return max(self.meter.rates(bound.works, TRIES).values())


@contextmanager
def open_judge(
    executor: Executor, limits: HardwareLimits, problems: Iterable[Problem], precision: str
) -> Iterator[Judge]:
    assert limits.probe_plan
    works: dict[ops.Work, None] = dict.fromkeys(map(ops.Arithmetic, limits.operations))
    for problem in problems:
        for stored in (precision, "fp32"):
            works |= dict.fromkeys(_like_traffic(limits.probe_plan, *problem.traffic(stored)))
    done: dict[bytes, Array] = {}  # it never changes, and on a phone asking costs a process

    def clock(amounts: Array, tries: int) -> tuple[Array, float]:
        if amounts.tobytes() not in done:
            done[amounts.tobytes()] = session.outputs({AMOUNTS: amounts})[DONE]
        return done[amounts.tobytes()], min(session.turn({AMOUNTS: amounts}, tries))

    with open_session(executor, Job(partial(probe_graph, list(works)), limits.probe_plan.settings)) as session:
        yield Judge(limits, limits.probe_plan, Meter(list(works), sequential_clock(clock), limits.probe_plan.seconds))


def _like_traffic(probing: ProbePlan, read: int, written: int) -> list[ops.Work]:
    """Sweeps over as many bytes, read and written in about the same proportion, so the caches help them as much."""
    size = min(max(read + written, probing.levels[0].working_set), probing.levels[-1].working_set)
    mix = (1, 0) if read > 8 * written else (2, 1) if read > 1.5 * written else (1, 1)
    return [ops.Traffic(*mix, size, bypass_caches) for bypass_caches in (False, True)]
