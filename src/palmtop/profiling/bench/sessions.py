"""A compiled graph that is timed in short turns, so that a case and the limits that judge it can alternate."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from palmtop.backends.events import Batch, Job
from palmtop.backends.layer_table import Anatomy
from palmtop.inputs import Feed
from palmtop.options import silent
from palmtop.profiling.executors import Station, Subject, measure
from palmtop.profiling.executors.remote import RAMP_SECONDS

LONGEST_SPIN = 0.3
"""Seconds to wait for an engine's idle threads to stop spinning."""
_GLANCE = 0.004


class Session(NamedTuple):
    details: Mapping[str, str]
    anatomy: Anatomy | None
    outputs: Callable[[Feed], Feed]
    turn: Callable[[Feed, int], list[float]]  # the seconds of so many runs, after one that is not timed
    rounds: int  # of turns that are worth their cost


@contextmanager
def open_session(station: Station, subject: Subject) -> Iterator[Session]:
    """Here the graph stays loaded in this process, since starting one for each turn would take longer than the turn."""
    if station.machine.device != "local" or station.machine.platform == "web":
        yield _elsewhere(station, subject)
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

    with measure.load(subject) as model:
        yield Session(model.details, model.anatomy, model.run, turn, rounds=5)


def _elsewhere(station: Station, subject: Subject) -> Session:
    prepared = station.prepare(subject, silent)

    def turn(feed: Feed, runs: int) -> list[float]:
        events = station.measure(prepared, [feed], Job(iterations=runs, least_seconds=RAMP_SECONDS))
        return [seconds for event in events if isinstance(event, Batch) for seconds in event.seconds][-runs:]

    return Session(prepared.details, prepared.anatomy, lambda feed: station.outputs(prepared, [feed])[0], turn, 2)


def _wait_until_idle() -> None:
    """The threads of the last turn would take cores from this one."""
    for _ in range(round(LONGEST_SPIN / _GLANCE)):
        before = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - before < _GLANCE / 2:
            return
