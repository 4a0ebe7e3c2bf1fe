"""Times a compiled graph in short samples, so that a case can alternate with the probes that measure its limit."""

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

MAX_SPIN_SECONDS = 0.3
"""How long to wait for a backend's idle threads to stop spinning."""
_POLL_SECONDS = 0.004


class GraphRunner(NamedTuple):
    """A compiled graph that is ready to run, on this machine or on another device."""

    details: Mapping[str, str]
    layer_table: LayerTable | None
    outputs: Callable[[Feed], Feed]
    time_runs: Callable[[Feed, int], list[float]]  # the seconds of that many runs, after an untimed one
    rounds: int  # how many samples to take: fewer where each costs a new process


@contextmanager
def open_runner(executor: Executor, job: Job) -> Iterator[GraphRunner]:
    """Compile the job. On this machine it stays loaded in this process, as starting one would outlast a sample."""
    if executor.machine.device != "local" or executor.machine.platform == "web":
        yield _remote_runner(executor, job)
        return

    def time_runs(feed: Feed, runs: int) -> list[float]:
        _wait_until_idle()
        model.run(feed)
        seconds = []
        for _ in range(runs):
            start = time.perf_counter()
            model.run(feed)
            seconds.append(time.perf_counter() - start)
        return seconds

    with measure.load(job) as model:
        yield GraphRunner(model.details, model.layer_table, model.run, time_runs, rounds=5)


def _remote_runner(executor: Executor, job: Job) -> GraphRunner:
    compiled = executor.compile(job, silent)

    def time_runs(feed: Feed, runs: int) -> list[float]:
        events = executor.measure(compiled, [feed], Schedule(iterations=runs, min_seconds=RAMP_SECONDS))
        return [seconds for event in events if isinstance(event, Batch) for seconds in event.seconds][-runs:]

    def outputs(feed: Feed) -> Feed:
        return executor.outputs(compiled, [feed])[0]

    return GraphRunner(compiled.details, compiled.layer_table, outputs, time_runs, rounds=2)


def _wait_until_idle() -> None:
    """Wait until this process uses little CPU, or threads that still spin after the last sample would take cores."""
    for _ in range(round(MAX_SPIN_SECONDS / _POLL_SECONDS)):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 2:
            return
