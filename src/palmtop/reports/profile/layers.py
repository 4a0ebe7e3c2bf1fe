"""Renders the time of each layer, and the roofline chart of how close each comes to the device's limits."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from palmtop.records.profile import LayerBreakdown, LayerTiming, Report, Roofline
from palmtop.reports import phrases
from palmtop.reports.charts import SERIES, Axis, Colour, Dot, Dots, Line, Mark, Plot, Segment, Stack
from palmtop.reports.document import BarCell, Block, Column, Paragraph, Span, StyledText, Table
from palmtop.units import count, duration, number, percent

MAX_DOTS = 300
MIN_DOT_TIME = 0.003
"""A layer under this fraction of the slowest one's time gets no dot. It is all overhead, and would stretch the axes."""
_OTHERS = "others"
_SHARED_START = re.compile(r"^(\S+[./])(\S+) to \1")  # the common prefix in a fused layer's name, "a.b to a.c"
_INDEX = re.compile(r"(?<![^\W_])\d+(?![^\W_])")  # the 3 of layer.3 and Conv_3, but not of fc3


def in_brief(report: Report) -> list[Block]:
    if not report.layers or not report.layers.layers:
        return []
    by_kind = ", ".join(f"{part.label} {part.text}" for part in _by_kind(report.layers.layers))
    return [_table(report.layers.layers, visible_rows=5), Paragraph(f"By kind: {by_kind}. {_total(report.layers)}")]


def in_full(report: Report) -> list[Block]:
    if not report.layers or not report.layers.layers:
        return [Paragraph(phrases.not_measured(report, "layers"))] if "layers" in report.not_measured else []
    stack = Stack("Time by kind of layer", _by_kind(report.layers.layers))
    return [Paragraph(_total(report.layers)), stack, *_repeated(report.layers.layers), _table(report.layers.layers, 6)]


def roofline(report: Report) -> list[Block]:
    if not report.layers or not report.layers.roofline:
        return []
    limits = report.layers.roofline
    layers = report.layers.layers
    colours = _colours(layers)
    dots: dict[str, list[Dot]] = {kind: [] for kind in colours}
    longest = max((layer.ms for layer in layers), default=0)
    for layer in _slowest_first(layers)[:MAX_DOTS]:
        if layer.operations and layer.bytes and layer.ms > MIN_DOT_TIME * longest:
            gops = layer.operations / layer.ms / 1e6
            radius = 2.5 + 4 * math.sqrt(layer.ms / longest)
            hint = f"{layer.name}: {duration(layer.ms)}, {number(gops)} GOP/s"
            dot = Dot(layer.operations / layer.bytes, gops, hint, radius=radius)
            dots[layer.kind if layer.kind in colours else _OTHERS].append(dot)
    used = {layer.precision for layer in layers}
    peaks = {name: peak for name, peak in limits.gops.items() if name in used} or limits.gops
    every = [dot for group in dots.values() for dot in group]
    if not every or min(peaks.values(), default=0) <= 0 or min(limits.gb_per_sec.values(), default=0) <= 0:
        return []
    ridges = [max(peaks.values()) / bandwidth for bandwidth in limits.gb_per_sec.values()]
    x = Axis.decades("operations per byte", [*(dot.x for dot in every), min(ridges) / 2, 2 * max(ridges)], headroom=2)
    y = Axis.decades("GOP/s", [*(dot.y for dot in every), *peaks.values(), min(peaks.values()) / 4], headroom=2.5)
    marks = [*_roofs(limits, peaks, x, y), *(Dots(group, colours[kind], kind) for kind, group in dots.items() if group)]
    caption = (
        f"The lines are limits measured on this device, and the model reaches {percent(limits.share)} of what they "
        "allow. A larger dot is a slower layer; the fastest are left out."
    )
    return [Plot("Each layer's speed against its operations per byte", x, y, marks, caption, height=240)]


def _roofs(limits: Roofline, peaks: dict[str, float], x: Axis, y: Axis) -> Iterator[Mark]:
    """Yield a sloping line for each memory level's bandwidth, and a flat one for each precision's peak rate."""
    top = max(peaks.values())
    *caches, last = limits.gb_per_sec
    for level, bandwidth in limits.gb_per_sec.items():
        left = max(x.low, y.low / bandwidth)
        slope = [(left, left * bandwidth), (top / bandwidth, top)]
        if level == last:
            yield Line(slope, "ink", f"{level} {number(bandwidth)} GB/s")
        else:
            yield Line(slope, "grey", ", ".join(caches) if level == caches[0] else "")
    for precision, peak in sorted(peaks.items(), key=lambda limit: -limit[1]):
        ceiling = [(peak / max(limits.gb_per_sec.values()), peak), (x.high, peak)]
        yield Line(ceiling, "ink" if peak == top else "grey", label=f"{precision} {number(peak)} GOP/s")


def _total(layers: LayerBreakdown) -> str:
    reached = f", at {percent(layers.roofline.share)} of the roofline" if layers.roofline else ""
    return (
        f"With timers on, the sum of {count(len(layers.layers), 'layer')} is {duration(layers.sum_ms)}{reached}; "
        f"without, a run takes {duration(layers.without_timers_ms)}."
    )


def _repeated(layers: Sequence[LayerTiming]) -> list[Block]:
    """If the model repeats a block, tabulate the totals of the layers whose names differ only in their numbers."""
    groups = defaultdict[tuple[str, str], list[LayerTiming]](list)
    for layer in layers:
        groups[_INDEX.sub("*", layer.name), layer.kind].append(layer)
    if len(groups) > len(layers) / 2:
        return []
    return [_table([_summed(name, group) for (name, _), group in groups.items()], 5, "Repeated layers, summed")]


def _summed(name: str, group: Sequence[LayerTiming]) -> LayerTiming:
    if len(group) == 1:
        return group[0]
    ms = sum(layer.ms for layer in group)
    roofline_ms = [layer.ms * layer.roofline_share for layer in group if layer.roofline_share is not None]
    precisions = {layer.precision for layer in group}
    bounds = {layer.bound for layer in group}
    return LayerTiming(
        name=f"{name} ({len(group)})",
        kind=group[0].kind,
        start_ms=group[0].start_ms,
        ms=ms,
        share=sum(layer.share for layer in group),
        precision=precisions.pop() if len(precisions) == 1 else "mixed",
        roofline_share=sum(roofline_ms) / ms if ms and len(roofline_ms) == len(group) else None,
        bound=bounds.pop() if len(bounds) == 1 else None,
    )


def _table(layers: Sequence[LayerTiming], visible_rows: int, title: str = "Layer") -> Table:
    ordered = _slowest_first(layers)
    longest = ordered[0].ms
    has_roofline = any(layer.roofline_share is not None for layer in ordered)
    columns = [
        Column(title),
        Column("Kind", minor=True),
        Column("Time", numeric=True),
        Column("Share", numeric=True, minor=has_roofline),
    ]
    if has_roofline:
        columns += [Column("Of roofline", numeric=True), Column("Bound by", minor=True)]
    rows = []
    for layer in ordered:
        kind: StyledText = [layer.kind, Span(f" {layer.precision}" if layer.precision else "", "faint")]
        reached = "" if layer.roofline_share is None else BarCell(layer.roofline_share, percent(layer.roofline_share))
        time = duration(layer.ms, longest if layer.ms > longest / 10 else None)
        cells: list[StyledText | BarCell] = [
            _SHARED_START.sub(r"\1\2 to ", layer.name),
            kind,
            time,
            percent(layer.share),
            reached,
            layer.bound or "",
        ]
        rows.append(cells[: len(columns)])
    return Table(columns, rows, visible_rows)


def _slowest_first(layers: Sequence[LayerTiming]) -> list[LayerTiming]:
    return sorted(layers, key=lambda layer: -layer.ms)


def _shares(layers: Sequence[LayerTiming]) -> dict[str, float]:
    """Return the share of time of the few slowest kinds of layer, and of all the other kinds together."""
    shares = defaultdict[str, float](float)
    for layer in layers:
        shares[layer.kind] += layer.share
    ranked = sorted(shares.items(), key=lambda kind: -kind[1])
    rest = ranked[len(SERIES) :]
    return dict(ranked[: len(SERIES)]) | ({_OTHERS: sum(share for _, share in rest)} if rest else {})


def _colours(layers: Sequence[LayerTiming]) -> dict[str, Colour]:
    return dict(zip(_shares(layers), (*SERIES, "grey"), strict=False))


def _by_kind(layers: Sequence[LayerTiming]) -> list[Segment]:
    colours = _colours(layers)
    return [Segment(kind, share, percent(share), colours[kind]) for kind, share in _shares(layers).items()]
