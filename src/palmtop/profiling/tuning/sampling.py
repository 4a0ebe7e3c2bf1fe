"""Times settings in turns, each turn in a fresh process, so that heat and other programs slow them all alike."""

import math
import statistics
from collections.abc import Sequence

from palmtop.backends.events import Batch, Schedule
from palmtop.inputs.workload import spread
from palmtop.machines.process import OutOfTimeError, seconds_left
from palmtop.profiling.executors import CompiledModel
from palmtop.profiling.executors.session import Session
from palmtop.profiling.timings import Timings
from palmtop.profiling.tuning.intervals import Ratio, paired_ratio

MAX_FEEDS = 8
MIN_RUNS = 5
TURN_SECONDS = 0.25


class Candidate:
    """One setting, and its turns so far."""

    def __init__(self, session: Session, prepared: CompiledModel, period: float = 0.0) -> None:
        self.session, self.prepared, self.settings = session, prepared, prepared.job.settings
        self.feeds = spread(session.workload.timed, MAX_FEEDS)
        runs = len(self.feeds) * max(2, math.ceil(MIN_RUNS / len(self.feeds)))
        self._schedule = Schedule(warmup=len(self.feeds), iterations=runs, least_seconds=TURN_SECONDS, period=period)
        self.turns: list[Timings] = []

    def take_turn(self) -> None:
        events = self.session.executor.measure(self.prepared, self.feeds, self._schedule)
        self.turns.append(Timings(len(self.feeds)).gather(events, _mind_the_time))

    @property
    def seconds(self) -> list[float]:
        return [turn.typical for turn in self.turns]

    @property
    def latency_ms(self) -> float:
        return 1000 * statistics.geometric_mean(self.seconds)

    @property
    def peak_mb(self) -> float | None:
        return max((peak for turn in self.turns if (peak := turn.peak_mb) is not None), default=None)


def _mind_the_time(batch: Batch) -> None:
    """A time box ends a process on this machine by itself, but not one on a phone or in a browser."""
    if seconds_left() <= 0:
        raise OutOfTimeError


def play_round(players: Sequence[Candidate]) -> None:
    """Every other round goes backwards, so that no setting is always the one that follows."""
    for player in players[:: -1 if len(players[0].turns) % 2 else 1]:
        player.take_turn()


def ratio_of(player: Candidate, other: Candidate) -> Ratio:
    """Of their times, over the rounds that both finished."""
    rounds = min(len(player.turns), len(other.turns))
    return paired_ratio(player.seconds[:rounds], other.seconds[:rounds])
