"""The measured process: one setting of one engine, and nothing imported but NumPy and that engine.

It reads a `Job`, runs it once and answers with `Ready`. Then it answers each `(method, arguments)` it is sent.
"""

import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.engine import Array, Inputs, Job, UnavailableError
from benchmarks.engines import engine_named

WARM_SECONDS = 0.05
TURN_SECONDS = 0.2
TURN_RUNS = 2


class Ready(NamedTuple):
    attention: str
    filled_cache: bool


class Session:
    def __init__(self, job: Job) -> None:
        self.loaded = engine_named(job.setting.engine).load(job)
        self.inputs = self.laid_out(job.inputs)
        self.loaded.run(self.inputs)

    def laid_out(self, inputs: Inputs) -> Inputs:
        if not self.loaded.channels_last:
            return inputs
        return {name: np.ascontiguousarray(images.transpose(0, 2, 3, 1)) for name, images in inputs.items()}

    def turn(self) -> list[float]:
        """The seconds of each run, after waking the threads and refilling the caches that the last worker used."""
        self.repeat(1, WARM_SECONDS)
        return self.repeat(TURN_RUNS, TURN_SECONDS)

    def repeat(self, least_runs: int, least_seconds: float) -> list[float]:
        samples: list[float] = []
        end = perf_counter() + least_seconds
        while len(samples) < least_runs or perf_counter() < end:
            start = perf_counter()
            self.loaded.run(self.inputs)
            samples.append(perf_counter() - start)
        return samples

    def outputs(self, batches: list[Inputs]) -> list[Array]:
        # An engine may return a view that its next run overwrites.
        return [np.array(self.loaded.run(self.laid_out(inputs))) for inputs in batches]

    def peak_bytes(self) -> int:
        # Not getrusage, whose figure starts at that of the parent.
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def serve(start: Callable[[Any], Session] = Session) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever an engine prints must not land among the replies.

    def reply(value: object) -> None:
        pickle.dump(value, replies)
        replies.flush()

    try:
        session = start(pickle.load(sys.stdin.buffer))
    except UnavailableError as error:
        reply(UnavailableError(str(error)))
        return
    reply(Ready(session.loaded.attention, session.loaded.filled_cache))
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        reply(getattr(session, method)(*arguments))
