"""Confidence intervals for a ratio of two times.

Each process counts as one observation. Runs in one process share its memory layout, so they are not independent.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

CONFIDENCE = 0.99
SMALLEST_CHANGE = 0.01
"""A smaller relative change is never reported as a difference, however precisely it is measured."""


class RatioEstimate(NamedTuple):
    """A ratio of two times, with the ends of its confidence interval."""

    value: float
    low: float
    high: float

    @staticmethod
    def around(log_ratio: float, log_margin: float) -> "RatioEstimate":
        return RatioEstimate(math.exp(log_ratio), math.exp(log_ratio - log_margin), math.exp(log_ratio + log_margin))

    @property
    def margin(self) -> float:
        """The half-width of the interval, on a logarithmic scale."""
        return math.log(self.high / self.value)

    @property
    def verdict(self) -> Literal["faster", "slower", "cannot tell"]:
        """How the numerator's time compares with the denominator's."""
        if self.low <= 1 <= self.high or abs(self.value - 1) < SMALLEST_CHANGE:
            return "cannot tell"
        return "slower" if self.value > 1 else "faster"


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> RatioEstimate:
    """Estimate the ratio from two or more pairs of times, with a paired t-interval on their logarithms.

    A slow drift, such as a device heating up, affects both times of a pair alike and so cancels.
    """
    logs = np.log(numerators) - np.log(denominators)
    margin = student_t(len(logs) - 1) * float(logs.std(ddof=1)) / math.sqrt(len(logs))
    return RatioEstimate.around(float(logs.mean()), margin)


def student_t(freedom: int) -> float:
    """Return the two-sided critical value of Student's t at `CONFIDENCE`, for `freedom` degrees of freedom.

    It integrates the density numerically. With t = √freedom · tan θ, the density of θ is cos θ ** (freedom - 1).
    """
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))
