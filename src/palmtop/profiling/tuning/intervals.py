"""How sure a ratio of two times is. The process is the unit: runs within one share its luck."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

CONFIDENCE = 0.99
SMALLEST_CHANGE = 0.01
"""Anything less is not called a difference, however well it is measured."""


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    @staticmethod
    def around(log_ratio: float, log_margin: float) -> "Ratio":
        return Ratio(*(math.exp(log_ratio + side * log_margin) for side in (0, -1, 1)))

    @property
    def margin(self) -> float:
        return math.log(self.high / self.value)

    @property
    def verdict(self) -> Literal["faster", "slower", "cannot tell"]:
        """On whatever is the numerator."""
        if self.low <= 1 <= self.high or abs(self.value - 1) < SMALLEST_CHANGE:
            return "cannot tell"
        return "slower" if self.value > 1 else "faster"


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """Student's interval on two or more pairs. What drifts slowly is the same in both of a pair, and cancels."""
    logs = np.log(numerators) - np.log(denominators)
    return Ratio.around(float(logs.mean()), student_t(len(logs) - 1) * float(logs.std(ddof=1)) / math.sqrt(len(logs)))


def student_t(freedom: int) -> float:
    """The two-sided critical value. With t = √freedom · tan θ, the density of θ is cos θ to the power freedom - 1."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))
