"""Charts as data. A page draws them as SVG in percentages of its width, so their text keeps its size on a phone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

Colour: TypeAlias = Literal["blue", "teal", "violet", "amber", "green", "red", "grey", "ink"]
Point: TypeAlias = tuple[float, float]

SERIES: tuple[Colour, ...] = ("blue", "teal", "violet", "amber")
"""For things of equal standing. Red and green are kept for verdicts."""

MAX_POINTS = 360
"""Along a line: about as many as a phone has pixels for."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    @staticmethod
    def linear(title: str, values: Iterable[float], steps: int = 4, tight: bool = False) -> Axis:
        """Round ticks that span the values. A `tight` axis ends at the values, and any other at a tick."""
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite, default=0.0), max(finite, default=0.0)
        if high - low <= 1e-6 * abs(high):
            low, high = low - 0.05 * abs(low), high + (0.05 * abs(high) or 1)
        decade = 10.0 ** math.floor(math.log10((high - low) / steps))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * steps * 1.25 >= high - low)
        if not tight:
            low, high = step * math.floor(low / step), step * math.ceil(high / step)
        indices = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        return Axis(title, low, high, [index * step for index in indices])

    @staticmethod
    def decades(title: str, values: Iterable[float], headroom: float = 1.5) -> Axis:
        """A logarithmic axis over the positive values."""
        positive = [value for value in values if 0 < value < math.inf] or [1.0]
        low, high = 10.0 ** math.floor(math.log10(min(positive))), max(positive) * headroom
        high = max(high, 10 * low)
        powers = range(round(math.log10(low)), math.floor(math.log10(high)) + 1)
        return Axis(title, low, high, [10.0**power for power in powers[:: -(-len(powers) // 6)]], logarithmic=True)

    def place(self, value: float) -> float:
        """From 0 to 100. What lies outside the axis is drawn at its end."""
        if not self.low < value < self.high:
            return 100.0 if value >= self.high else 0.0
        if self.logarithmic:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def label(self, tick: float) -> str:
        return f"{tick / 1000:g}k" if abs(tick) >= 10_000 and tick % 1000 == 0 else f"{tick:g}"


class Line(NamedTuple):
    points: Sequence[Point]
    colour: Colour = "blue"
    legend: str = ""
    label: str = ""
    """Written above its right end."""


class Area(NamedTuple):
    """A polygon in a pale colour."""

    points: Sequence[Point]
    colour: Colour = "blue"
    legend: str = ""


class Bars(NamedTuple):
    """Each has a left edge, a right edge and a height."""

    bars: Sequence[tuple[float, float, float]]
    colour: Colour = "blue"
    legend: str = ""


class Dot(NamedTuple):
    x: float
    y: float
    hint: str = ""
    """Shown under the pointer."""
    label: str = ""
    radius: float = 4


class Dots(NamedTuple):
    dots: Sequence[Dot]
    colour: Colour = "blue"
    legend: str = ""
    hollow: bool = False


class Rule(NamedTuple):
    """A dashed line across the plot, at a value on one axis."""

    axis: Literal["x", "y"]
    value: float
    legend: str
    colour: Colour = "ink"


Mark: TypeAlias = Line | Area | Bars | Dots | Rule


@dataclass(frozen=True)
class Plot:
    description: str
    """For a reader who cannot see it."""
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    caption: str = ""
    height: int = 200

    def path(self, points: Iterable[Point]) -> str:
        return " ".join(f"{self.x.place(x):g},{100 - self.y.place(y):g}" for x, y in points)


class Part(NamedTuple):
    label: str
    value: float
    text: str
    colour: Colour


@dataclass(frozen=True)
class Stack:
    """One bar that is cut into parts, with a limit marked on it."""

    description: str
    parts: Sequence[Part]
    limit: Part | None = None

    @property
    def placed(self) -> list[tuple[Part, float, float]]:
        """Each part with its start and its width, in percent."""
        widths = [self.place(max(part.value, 0)) for part in self.parts]
        return [(part, round(sum(widths[:index]), 2), widths[index]) for index, part in enumerate(self.parts)]

    def place(self, value: float) -> float:
        whole = max(sum(max(part.value, 0) for part in self.parts), self.limit.value if self.limit else 0)
        return round(100 * value / whole, 2) if whole else 0.0


def series(xs: Sequence[float], ys: Sequence[float], colour: Colour = "blue", legend: str = "") -> list[Mark]:
    """A line through every point. Of too many, each stretch's median inside its range, so that no spike is lost."""
    if len(ys) == 1:
        return [Dots([Dot(xs[0], ys[0])], colour, legend)]
    if len(ys) <= MAX_POINTS:
        return [Line(list(zip(xs, ys, strict=True)), colour, legend)]
    edges = [index * len(ys) // MAX_POINTS for index in range(MAX_POINTS + 1)]
    stretches = [(xs[(start + end) // 2], sorted(ys[start:end])) for start, end in pairwise(edges)]
    outline = [(x, values[-1]) for x, values in stretches] + [(x, values[0]) for x, values in reversed(stretches)]
    medians = [(x, values[len(values) // 2]) for x, values in stretches]
    return [Area(outline, colour, legend and "least to most"), Line(medians, colour, legend and f"{legend} (median)")]


def histogram(values: Sequence[float], axis: Axis, bins: int) -> list[tuple[float, float, float]]:
    """The percentage of the values in each bin that holds any. The end bins also take what lies beyond them."""
    counts, width = [0] * bins, (axis.high - axis.low) / bins
    for value in values:
        counts[max(0, min(int((value - axis.low) / width), bins - 1))] += 1
    return [
        (axis.low + index * width, axis.low + (index + 1) * width, 100 * count / len(values))
        for index, count in enumerate(counts)
        if count
    ]
