"""An A/B test of whether another setting is faster or smaller than the current one. It does not judge accuracy."""

import math
from dataclasses import dataclass

from palmtop.machines.process import seconds_left
from palmtop.profiling.tuning.sampling import Candidate, latency_ratio, sample_round
from palmtop.units import duration, megabytes

MIN_GAIN = 1.05
"""A setting must be better by this factor, in time or in memory, to be worth recommending."""
HOPELESS_SLOWDOWN = 1.2
"""A setting that is this much slower in its first sample gets no more, unless it is wanted for another reason."""
MIN_ROUNDS = 3
MAX_ROUNDS = 8
MAX_RELATIVE_MARGIN = 0.25
"""The result is precise enough when the confidence interval's half-width is this fraction of the gain."""


@dataclass(frozen=True)
class ABTest:
    """Times `other` against `current`. A speed-up above 1, or a positive saving, means that `other` is better."""

    current: Candidate
    other: Candidate
    is_needed: bool  # The current setting fails the gate, so the other is wanted even if it is slower.
    seeks_memory: bool  # The other is wanted if it saves memory, even if it is slower.

    def run(self) -> None:
        """Take samples until the interval is narrow, time runs short, or there is no sign of a gain.

        It never stops because a gain looks significant, since stopping at a lucky moment would report false gains.
        """
        gate_seconds = seconds_left() / 2  # A gain is of no use unless time is left to check its accuracy.
        sample_round([self.current, self.other])
        if self.speedup < 1 / HOPELESS_SLOWDOWN and not self._is_wanted:
            return
        for rounds in range(2, MAX_ROUNDS + 1):
            sample_round([self.current, self.other])
            ratio = latency_ratio(self.current, self.other)
            is_precise = ratio.margin <= max(math.log(MIN_GAIN), MAX_RELATIVE_MARGIN * abs(math.log(ratio.value)))
            is_futile = ratio.value < math.sqrt(MIN_GAIN) and not self._is_wanted
            if rounds >= MIN_ROUNDS and (is_precise or is_futile or seconds_left() < gate_seconds):
                return

    @property
    def speedup(self) -> float:
        return self.current.latency_ms / self.other.latency_ms

    @property
    def interval(self) -> tuple[float, float] | None:
        """The confidence interval of the speed-up. None if there is only one sample."""
        if len(self.other.samples) < 2:
            return None
        ratio = latency_ratio(self.current, self.other)
        return ratio.low, ratio.high

    @property
    def saved_mb(self) -> float | None:
        before = self.current.peak_mb
        after = self.other.peak_mb
        return None if before is None or after is None else before - after

    @property
    def is_worthwhile(self) -> bool:
        return self._is_faster or self._is_wanted or (self._is_smaller and self.speedup > 1 / MIN_GAIN)

    @property
    def phrase(self) -> str:
        """The result in words, such as "1.52x as fast (8.10 ms against 12.3 ms)"."""
        if self._is_faster:
            change = f"{self.speedup:.2f}x as fast"
        elif self.speedup < 1 / MIN_GAIN and (self.interval is None or self.interval[1] < 1):
            change = f"{1 / self.speedup:.2f}x as slow"
        else:
            change = "not clearly faster" if self.speedup > 1 else "no faster"
        times = f"{duration(self.other.latency_ms)} against {duration(self.current.latency_ms)}"
        return f"{change} ({times})" + (f", {megabytes(self.saved_mb)} less" if self._is_smaller else "")

    @property
    def _is_faster(self) -> bool:
        return self.interval is not None and self.interval[0] > 1 and self.speedup >= MIN_GAIN

    @property
    def _is_smaller(self) -> bool:
        return (self.saved_mb or 0) > (MIN_GAIN - 1) * (self.other.peak_mb or math.inf)

    @property
    def _is_wanted(self) -> bool:
        return self.is_needed or (self.seeks_memory and self._is_smaller)
