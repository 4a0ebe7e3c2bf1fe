"""Contenders take turns, so that a change in the machine's speed reaches them all."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple, TypeAlias

from benchmarks.cache import Cache

Turn: TypeAlias = Callable[[], float]
"""Measures once, and gives the seconds."""


class Row(NamedTuple):
    what: str
    case: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None


class Bench(NamedTuple):
    cache: Cache
    threads: int
    rounds: int

    def race(self, what: str, case: str, own: Turn, peer: str = "", theirs: Turn | None = None) -> Row:
        self.cache.progress(f"timing {what}: {case}")
        times: dict[Turn, list[float]] = {turn: [] for turn in (own, theirs) if turn}
        for number in range(self.rounds):
            for turn in reversed(times) if number % 2 else times:
                times[turn].append(turn())
        return Row(what, case, median(times[own]), peer, theirs and median(times[theirs]))
