"""Whether another setting is worth changing to, in time or in memory. Its accuracy is judged elsewhere."""

import math
from dataclasses import dataclass

from palmtop.machines.process import seconds_left
from palmtop.profiling.tuning.sampling import Candidate, play_round, ratio_of
from palmtop.units import duration, megabytes

WORTH_SAYING = 1.05  # in time or in memory
HOPELESS = 1.2  # A setting that takes this much longer in its first turn gets no more, unless it is wanted anyway.
MIN_ROUNDS, MAX_ROUNDS = 3, 8
SURE_ENOUGH = 0.25  # The interval's half-width, as a share of the gain.


@dataclass(frozen=True)
class ABTest:
    """All figures are of the other setting against the current one."""

    current: Candidate
    other: Candidate
    is_needed: bool  # whatever it costs
    seeks_memory: bool

    def play(self) -> None:
        """Stops on the interval's width, the clock, or no sign of a gain. Stopping on a gain would find false ones."""
        reserve = seconds_left() / 2  # for the gate, without which the rounds were in vain
        play_round([self.current, self.other])
        if self.speedup < 1 / HOPELESS and not self._is_wanted:
            return
        for rounds in range(2, MAX_ROUNDS + 1):
            play_round([self.current, self.other])
            ratio = ratio_of(self.current, self.other)
            is_sure = ratio.margin <= max(math.log(WORTH_SAYING), SURE_ENOUGH * abs(math.log(ratio.value)))
            is_futile = ratio.value < math.sqrt(WORTH_SAYING) and not self._is_wanted
            if rounds >= MIN_ROUNDS and (is_sure or is_futile or seconds_left() < reserve):
                return

    @property
    def speedup(self) -> float:
        return self.current.latency_ms / self.other.latency_ms

    @property
    def interval(self) -> tuple[float, float] | None:
        return ratio_of(self.current, self.other)[1:] if len(self.other.turns) > 1 else None

    @property
    def saved_mb(self) -> float | None:
        before, after = self.current.peak_mb, self.other.peak_mb
        return None if before is None or after is None else before - after

    @property
    def is_worthwhile(self) -> bool:
        return self._is_faster or self._is_wanted or (self._is_smaller and self.speedup > 1 / WORTH_SAYING)

    @property
    def phrase(self) -> str:
        if self._is_faster:
            change = f"{self.speedup:.2f}x as fast"
        elif self.speedup < 1 / WORTH_SAYING and (self.interval is None or self.interval[1] < 1):
            change = f"{1 / self.speedup:.2f}x as slow"
        else:
            change = "not clearly faster" if self.speedup > 1 else "no faster"
        times = f"{duration(self.other.latency_ms)} against {duration(self.current.latency_ms)}"
        return f"{change} ({times})" + (f", {megabytes(self.saved_mb)} less" if self._is_smaller else "")

    @property
    def _is_faster(self) -> bool:
        return self.interval is not None and self.interval[0] > 1 and self.speedup >= WORTH_SAYING

    @property
    def _is_smaller(self) -> bool:
        return (self.saved_mb or 0) > (WORTH_SAYING - 1) * (self.other.peak_mb or math.inf)

    @property
    def _is_wanted(self) -> bool:
        return self.is_needed or (self.seeks_memory and self._is_smaller)
