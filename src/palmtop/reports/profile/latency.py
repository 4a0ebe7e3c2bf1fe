"""Plots a profile's timed runs, over time and as a histogram."""

import math
from collections.abc import Sequence
from itertools import accumulate

from palmtop.records.profile import Report
from palmtop.reports import phrases
from palmtop.reports.charts import Axis, Bars, Mark, Plot, Rule, histogram, series
from palmtop.reports.document import Block
from palmtop.units import count, duration, time_unit

MIN_SPAN = 0.05
"""An axis spans at least this fraction of the median on each side. A tighter one would make steady runs look noisy."""


def starts(report: Report) -> Sequence[float]:
    """Return when each run began. If an older report does not say, its runs were back to back."""
    if len(report.starts_ms) == len(report.latencies_ms):
        return report.starts_ms
    return list(accumulate(report.latencies_ms, initial=0.0))[:-1]


def over_time(report: Report) -> list[Block]:
    if not report.latencies_ms:
        return []
    unit, scale = time_unit(report.median_latency_ms)
    begun = starts(report)
    clock, clock_scale = time_unit(begun[-1] + report.latencies_ms[-1])
    xs = [start * clock_scale for start in begun]
    ys = [ms * scale for ms in report.latencies_ms]
    rules = []
    if report.realtime:
        deadline = report.realtime.deadline_ms
        rules.append(Rule("y", deadline * scale, f"deadline {duration(deadline)}", "red"))
    drift = report.drift
    if drift and drift.flagged:
        rules.append(Rule("y", drift.early_ms * scale, f"early {duration(drift.early_ms)}", "grey"))
        rules.append(Rule("y", drift.sustained_ms * scale, f"sustained {duration(drift.sustained_ms)}", "amber"))
    marks: list[Mark] = [*series(xs, ys, legend="each run"), *rules]
    y = Axis.linear(unit, [*ys, *_around_median(report, scale), *(rule.value for rule in rules)])
    x = Axis.linear(f"{clock} from the first run", [0, *xs], tight=True)
    return [Plot(f"Latency over time: {phrases.extremes(report)}", x, y, marks)]


def distribution(report: Report) -> list[Block]:
    if len(report.latencies_ms) < 2:
        return []
    unit, scale = time_unit(report.median_latency_ms)
    times = sorted(ms * scale for ms in report.latencies_ms)
    # A few very slow runs would squeeze all the others into one bar.
    cut = max(2 * report.p95_latency_ms * scale - times[0], *_around_median(report, scale))
    x = Axis.linear(unit, [times[0], min(times[-1], cut), *_around_median(report, scale)])
    bars = histogram(times, x, bins=max(16, min(48, 3 * math.isqrt(len(times)))))
    ranks = phrases.percentiles(report)
    marks: list[Mark] = [
        Bars(bars),
        Rule("x", ranks["median"] * scale, f"median {duration(ranks['median'])}"),
        Rule("x", ranks["p95"] * scale, f"p95 {duration(ranks['p95'])}", "amber"),
    ]
    beyond = sum(time > x.high for time in times)
    caption = f"The last bar also holds {count(beyond, 'slower run')}, up to {duration(report.max_latency_ms)}."
    y = Axis.linear("% of runs", [0, *(height for _, _, height in bars)])
    return [Plot(f"Distribution of latency: {phrases.latency(report)}", x, y, marks, caption if beyond else "")]


def _around_median(report: Report, scale: float) -> list[float]:
    return [report.median_latency_ms * scale * (1 + side * MIN_SPAN) for side in (-1, 1)]
