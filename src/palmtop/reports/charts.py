"""Describes charts as data. A page draws them as SVG placed in percentages, so text keeps its size on a phone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

Colour: TypeAlias = Literal["blue", "teal", "violet", "amber", "green", "red", "grey", "ink"]
Point: TypeAlias = tuple[float, float]

SERIES: tuple[Colour, ...] = ("blue", "teal", "violet", "amber")
"""The colours of data series. Red and green are reserved for verdicts."""

MAX_POINTS = 360
"""The most points that a line is drawn with, which is about the width of a phone's screen."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    @staticmethod
    def linear(title: str, values: Iterable[float], steps: int = 4, tight: bool = False) -> Axis:
        """Make an axis with round ticks that spans the values. It ends at a tick, or at the values if `tight`."""
        finite = [value for value in values if math.isfinite(value)]
        low = min(finite, default=0.0)
        high = max(finite, default=0.0)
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
        """Make a logarithmic axis over the positive values, with at most six ticks at powers of ten."""
        positive = [value for value in values if 0 < value < math.inf] or [1.0]
        low = 10.0 ** math.floor(math.log10(min(positive)))
        high = max(max(positive) * headroom, 10 * low)
        powers = range(round(math.log10(low)), math.floor(math.log10(high)) + 1)
        step = math.ceil(len(powers) / 6)
        return Axis(title, low, high, [10.0**power for power in powers[::step]], logarithmic=True)

    def position(self, value: float) -> float:
        """Return where a value lies along the axis, from 0 to 100. A value outside the axis is clamped to its end."""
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
    """Text that is written above the line's right end."""


class Area(NamedTuple):
    """A polygon in a pale colour."""

    points: Sequence[Point]
    colour: Colour = "blue"
    legend: str = ""


class Bars(NamedTuple):
    """A series of bars, each given as its left edge, its right edge and its height."""

    bars: Sequence[tuple[float, float, float]]
    colour: Colour = "blue"
    legend: str = ""


class Dot(NamedTuple):
    x: float
    y: float
    hint: str = ""
    """The tooltip."""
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
    """The alternative text, for a screen reader."""
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    caption: str = ""
    height: int = 200

    def path(self, points: Iterable[Point]) -> str:
        return " ".join(f"{self.x.position(x):g},{100 - self.y.position(y):g}" for x, y in points)


class Segment(NamedTuple):
    label: str
    value: float
    text: str
    colour: Colour


@dataclass(frozen=True)
class Stack:
    """A single stacked bar, with an optional limit marked on it."""

    description: str
    segments: Sequence[Segment]
    limit: Segment | None = None

    @property
    def positions(self) -> list[tuple[Segment, float, float]]:
        """Each segment with its start and its width, in percent of the bar."""
        widths = [self.position(max(segment.value, 0)) for segment in self.segments]
        return [(segment, round(sum(widths[:index]), 2), widths[index]) for index, segment in enumerate(self.segments)]

    def position(self, value: float) -> float:
        whole = max(sum(max(segment.value, 0) for segment in self.segments), self.limit.value if self.limit else 0)
        return round(100 * value / whole, 2) if whole else 0.0


def series(xs: Sequence[float], ys: Sequence[float], colour: Colour = "blue", legend: str = "") -> list[Mark]:
    """Draw a line through the points. If there are too many, draw each stretch's median and range, so spikes show."""
    if len(ys) == 1:
        return [Dots([Dot(xs[0], ys[0])], colour, legend)]
    if len(ys) <= MAX_POINTS:
        return [Line(list(zip(xs, ys, strict=True)), colour, legend)]
    edges = [index * len(ys) // MAX_POINTS for index in range(MAX_POINTS + 1)]
    stretches = [(xs[(start + end) // 2], sorted(ys[start:end])) for start, end in pairwise(edges)]
    outline = [(x, values[-1]) for x, values in stretches] + [(x, values[0]) for x, values in reversed(stretches)]
    medians = [(x, values[len(values) // 2]) for x, values in stretches]
    return [Area(outline, colour, legend and "min to max"), Line(medians, colour, legend and f"{legend} (median)")]


def histogram(values: Sequence[float], axis: Axis, bins: int) -> list[tuple[float, float, float]]:
    """Return a bar for each non-empty bin, in percent of the values. Values beyond the axis count in the end bins."""
    counts = [0] * bins
    width = (axis.high - axis.low) / bins
    for value in values:
        counts[max(0, min(int((value - axis.low) / width), bins - 1))] += 1
    return [
        (axis.low + index * width, axis.low + (index + 1) * width, 100 * count / len(values))
        for index, count in enumerate(counts)
        if count
    ]
