"""The view of a `Comparison`: the verdict, and the confidence interval behind it."""

from collections.abc import Iterator

from palmtop.records.comparison import Comparison, ComparisonSide
from palmtop.reports import phrases
from palmtop.reports.charts import SERIES, Area, Axis, Colour, Dot, Dots, Line, Mark, Plot, Rule, series
from palmtop.reports.document import (
    Block,
    Column,
    Document,
    FieldList,
    KeyFigure,
    Note,
    Notes,
    Section,
    Span,
    StyledText,
    Table,
    Tone,
)
from palmtop.units import count, duration, megabytes, percent, time_unit

RECORD = Comparison

_VERDICT_STYLES: dict[str, tuple[Tone, Colour]] = {
    "faster": ("good", "green"),
    "slower": ("bad", "red"),
    "cannot tell": ("warning", "amber"),
}


def document(comparison: Comparison) -> Document:
    first = comparison.first
    second = comparison.second
    change = percent(comparison.ratio - 1, signed=True)
    interval = _interval(comparison)
    lines: list[tuple[str, StyledText]] = [
        ("Model", " and ".join(dict.fromkeys(side.model_name for side in (first, second) if side.model_name))),
        ("Time", f"{change} (99% interval: {interval})"),
        ("Outputs", _outputs(comparison)),
        ("Method", _method(comparison)),
        ("Limit", _limit(comparison)),
    ]
    notes = Notes(
        [*phrases.interruption(comparison.interrupted), *_difference_notes(comparison), *map(Note, comparison.notes)]
    )
    figures: list[Block] = [_table(comparison), FieldList(lines)]
    return Document(
        title=f"{second.label} against {first.label}",
        answer=_answer(comparison),
        context=phrases.timestamp(comparison.created_at),
        key_figures=[
            KeyFigure("First", duration(first.latency_ms), first.label),
            KeyFigure("Second", duration(second.latency_ms, first.latency_ms), second.label),
            KeyFigure("Change in time", change, f"99%: {interval}", _tone(comparison)),
        ],
        sections=[
            Section("", [notes]),
            Section("The difference", [_difference(comparison)], half_width=True),
            Section(
                "Each process", [_processes(comparison)] if comparison.method == "interleaved" else [], half_width=True
            ),
            Section("Side by side", figures),
        ],
        brief=[*(Section("", [block]) for block in figures), Section("", [notes])],
    )


def rows(comparison: Comparison) -> Iterator[dict[str, object]]:
    low, high = comparison.interval
    outcome: dict[str, object] = {
        "verdict": comparison.verdict,
        "ratio": comparison.ratio,
        "ratio_low": low,
        "ratio_high": high,
    }
    outcome["same_outputs"] = None if comparison.method == "saved reports" else not comparison.differences
    for name, side in _sides(comparison).items():
        yield {
            "side": name,
            **side.model_dump(include={"label", "model_name", "latency_ms", "peak_memory_mb"}),
            "processor": side.measured_on.processor,
            "processes": len(side.latencies_ms),
            **phrases.agreement_columns(side.agreement),
            **(outcome if name == "second" else {}),
        }


def _sides(comparison: Comparison) -> dict[str, ComparisonSide]:
    return {"first": comparison.first, "second": comparison.second}


def _answer(comparison: Comparison) -> StyledText:
    first, second = (Span(side.label, "strong") for side in _sides(comparison).values())
    here, there = (phrases.ran_on(side.measured_on) for side in _sides(comparison).values())
    against: StyledText = [first, " ", here]
    subject: StyledText = second if here == there else [second, " ", there]
    tone = _tone(comparison)
    caveat: StyledText = [", and its outputs ", Span("fail the gate", "bad")] if comparison.differences else ""
    if comparison.verdict == "cannot tell":
        return [Span("Cannot tell", tone), " whether ", subject, " is faster or slower than ", against, caveat]
    times = max(comparison.ratio, 1 / comparison.ratio) if comparison.ratio else 1
    decimals = 2 if times >= 1.02 else 3
    return [subject, " is ", Span(f"{times:.{decimals}f}x {comparison.verdict}", tone), " than ", against, caveat]


def _tone(comparison: Comparison) -> Tone:
    """Return the verdict's tone. A gain in speed is not shown as good news if the outputs changed."""
    return (
        "warning"
        if comparison.differences and comparison.verdict == "faster"
        else _VERDICT_STYLES[comparison.verdict][0]
    )


def _interval(comparison: Comparison) -> str:
    return " to ".join(percent(end - 1, signed=True) for end in comparison.interval)


def _method(comparison: Comparison) -> str:
    if comparison.method == "interleaved":
        return f"interleaved, in {len(comparison.first.latencies_ms)} fresh processes each"
    return "saved reports, allowing for the noise between runs"


def _limit(comparison: Comparison) -> StyledText:
    failures = {}
    if comparison.fail_if_slower is not None:
        failures[f"--fail-if-slower {comparison.fail_if_slower:g}"] = comparison.too_slow
    if comparison.fail_if_different:
        failures["--fail-if-different"] = bool(comparison.differences)
    words: list[StyledText] = []
    for flag, failed in failures.items():
        words += [", " if words else "", f"{flag}: ", Span("failed", "bad") if failed else Span("passed", "good")]
    return words or ""


def _outputs(comparison: Comparison) -> StyledText:
    agreement = comparison.agreement
    if agreement is None:
        return Span("cannot be compared", "bad") if comparison.differences else ""
    if not agreement.passes_gate and not comparison.differences:
        return [Span("the same", "good"), f" to rounding, on {count(agreement.num_inputs, 'input')}"]
    return phrases.agreement(agreement, "the first")


def _difference_notes(comparison: Comparison) -> list[Note]:
    if not comparison.differences:
        return []
    first = comparison.first.label
    second = comparison.second.label
    reasons = "; ".join(comparison.differences)
    return [Note(f"The outputs of {second} do not pass the gate against those of {first}: {reasons}.")]


def _table(comparison: Comparison) -> Table:
    sides = _sides(comparison).values()
    has_agreement = any(side.agreement for side in sides)
    columns = [Column("Setting"), Column("Latency", numeric=True), Column("Memory", numeric=True)]
    if has_agreement:
        columns.append(phrases.AGREEMENT)
    lines = []
    for side in sides:
        latency = duration(side.latency_ms, comparison.first.latency_ms)
        cells: list[StyledText] = [side.label, latency, megabytes(side.peak_memory_mb)]
        if has_agreement:
            cells.append(phrases.agreement_cell(side.agreement))
        lines.append(cells)
    return Table(columns, lines)


def _difference(comparison: Comparison) -> Plot:
    low, high, change = (100 * (ratio - 1) for ratio in (*comparison.interval, comparison.ratio))
    colour = _VERDICT_STYLES[comparison.verdict][1]
    rules = [Rule("x", 0, "no change")]
    if comparison.fail_if_slower is not None:
        rules.append(Rule("x", comparison.fail_if_slower, "limit", "red"))
    marks: list[Mark] = [
        Area([(low, 0.35), (high, 0.35), (high, 0.65), (low, 0.65)], colour, "99% interval"),
        Line([(low, 0.5), (high, 0.5)], colour),
        *rules,
        Dots([Dot(change, 0.5, radius=6)], colour, "estimate"),
    ]
    x = Axis.linear("% change in time", [-2, 2, 1.1 * low, 1.1 * high, *(rule.value for rule in rules)])
    caption = "There is a verdict only when the whole interval lies on one side of no change."
    return Plot(f"The change in time: {_interval(comparison)}", x, Axis("", 0, 1, []), marks, caption, height=160)


def _processes(comparison: Comparison) -> Plot:
    unit, scale = time_unit(comparison.first.latency_ms)
    marks: list[Mark] = []
    for (name, side), colour in zip(_sides(comparison).items(), SERIES[::3], strict=True):
        times = [ms * scale for ms in side.latencies_ms]
        marks += series(range(1, len(times) + 1), times, colour, name)
    every = [ms * scale for side in _sides(comparison).values() for ms in side.latencies_ms]
    rounds = max(len(side.latencies_ms) for side in _sides(comparison).values())
    x = Axis("round", 0.5, rounds + 0.5, range(1, rounds + 1, rounds // 8 + 1))
    y = Axis.linear(unit, [factor * time for time in every for factor in (0.97, 1.03)])
    return Plot("The typical latency of each process", x, y, marks, height=160)
