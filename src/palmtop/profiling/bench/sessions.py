"""A compiled graph that is timed in short turns, so that a case and the limits that judge it can alternate."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from palmtop.backends.layer_table import LayerTable
from palmtop.compiler import Job
from palmtop.events import Batch, Schedule
from palmtop.inputs import Feed
from palmtop.options import silent
from palmtop.profiling.executors import measure
from palmtop.profiling.executors.executor import Executor
from palmtop.profiling.executors.remote import RAMP_SECONDS

LONGEST_SPIN = 0.3
"""Seconds to wait for an engine's idle threads to stop spinning."""
_GLANCE = 0.004


class Session(NamedTuple):
    details: Mapping[str, str]
    layer_table: LayerTable | None
    outputs: Callable[[Feed], Feed]
    turn: Callable[[Feed, int], list[float]]  # the seconds of so many runs, after one that is not timed
    rounds: int  # of turns that are worth their cost


@contextmanager
def open_session(executor: Executor, job: Job) -> Iterator[Session]:
    """Here the graph stays loaded in this process, since starting one for each turn would take longer than the turn."""
    if executor.machine.device != "local" or executor.machine.platform == "web":
        yield _elsewhere(executor, job)
        return

    def turn(feed: Feed, runs: int) -> list[float]:
        _wait_until_idle()
        model.run(feed)
        seconds = []
        for _ in range(runs):
            start = time.perf_counter()
            model.run(feed)
            seconds.append(time.perf_counter() - start)
        return seconds

    with measure.load(job) as model:
        yield Session(model.details, model.layer_table, model.run, turn, rounds=5)


def _elsewhere(executor: Executor, job: Job) -> Session:
    compiled = executor.prepare(job, silent)

    def turn(feed: Feed, runs: int) -> list[float]:
        events = executor.measure(compiled, [feed], Schedule(iterations=runs, min_seconds=RAMP_SECONDS))
        return [seconds for event in events if isinstance(event, Batch) for seconds in event.seconds][-runs:]

    return Session(compiled.details, compiled.layer_table, lambda feed: executor.outputs(compiled, [feed])[0], turn, 2)


def _wait_until_idle() -> None:
    """The threads of the last turn would take cores from this one."""
    for _ in range(round(LONGEST_SPIN / _GLANCE)):
        before = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - before < _GLANCE / 2:
            return
