"""Times candidates in interleaved samples, so that heat and other programs slow them all alike.

A sample is a short series of runs in a fresh process. A round is one sample of each candidate.
"""

import math
import statistics
from collections.abc import Sequence

from palmtop.events import Batch, Schedule
from palmtop.inputs.workload import evenly_spaced
from palmtop.machines.process import OutOfTimeError, seconds_left
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.intervals import RatioEstimate, paired_ratio

MAX_FEEDS = 8
MIN_RUNS = 5
SAMPLE_SECONDS = 0.25


class Candidate:
    """A compiled setting that is being compared with others, and the samples taken of it so far."""

    def __init__(self, session: ProfilingSession, compiled: CompiledModel, period: float = 0.0) -> None:
        self.session = session
        self.compiled = compiled
        self.settings = compiled.job.settings
        self.feeds = evenly_spaced(session.workload.timed, MAX_FEEDS)
        runs = len(self.feeds) * max(2, math.ceil(MIN_RUNS / len(self.feeds)))
        self._schedule = Schedule(warmup=len(self.feeds), iterations=runs, min_seconds=SAMPLE_SECONDS, period=period)
        self.samples: list[Timings] = []

    def take_sample(self) -> None:
        events = self.session.executor.measure(self.compiled, self.feeds, self._schedule)
        self.samples.append(Timings(len(self.feeds)).gather(events, _check_time_box))

    @property
    def seconds(self) -> list[float]:
        """The typical latency of each sample."""
        return [sample.typical for sample in self.samples]

    @property
    def latency_ms(self) -> float:
        return 1000 * statistics.geometric_mean(self.seconds)

    @property
    def peak_mb(self) -> float | None:
        return max((sample.peak_mb for sample in self.samples if sample.peak_mb is not None), default=None)


def _check_time_box(batch: Batch) -> None:
    """Raise if the time box has run out. It kills a local process by itself, but not one on a phone or in a browser."""
    if seconds_left() <= 0:
        raise OutOfTimeError


def sample_round(candidates: Sequence[Candidate]) -> None:
    """Take one sample of each candidate. Every other round goes backwards, so that none always runs first."""
    is_odd_round = len(candidates[0].samples) % 2
    for candidate in reversed(candidates) if is_odd_round else candidates:
        candidate.take_sample()


def latency_ratio(candidate: Candidate, other: Candidate) -> RatioEstimate:
    """Estimate `candidate`'s latency divided by `other`'s, from the rounds that both finished."""
    rounds = min(len(candidate.samples), len(other.samples))
    return paired_ratio(candidate.seconds[:rounds], other.seconds[:rounds])
