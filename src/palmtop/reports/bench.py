"""The view of a `Bench`: the device's limits, and each case beside the limit that bounds it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median

from palmtop.records.bench import Bench, CaseResult, CaseTiming, DeviceLimits
from palmtop.reports.document import (
    BarCell,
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
from palmtop.reports.phrases import adapter, in_brackets, ran_on, timestamp
from palmtop.units import count, duration, number, percent, rate, size

RECORD = Bench

_TITLES = {
    "matmul": "Matrix products",
    "conv2d": "Convolutions",
    "elementwise": "Elementwise",
    "reduction": "Reductions",
    "activation": "Activations",
}
_UNITS = {"arithmetic": "GOP/s", "bandwidth": "GB/s"}
_FAILURE_TONES: dict[str, Tone] = {"wrong": "bad", "unsupported": "warning"}
_COLUMNS = (
    Column("Case"),
    Column("ms", numeric=True),
    Column("GOP/s", numeric=True),
    Column("GB/s", numeric=True, minor=True),
    Column("Limit", numeric=True, minor=True),
    Column("Share"),
)
MAX_PLAUSIBLE_SHARE = 1.1
"""A case that reaches more than this fraction of its limit gets a note, since clock drift cannot explain it."""


def document(record: Bench) -> Document:
    groups = {_TITLES.get(name, name): list(cases) for name, cases in groupby(record.cases, lambda case: case.group)}
    tables = [
        Section(title, [Table(_COLUMNS, [_row(case, record.config.precision) for case in cases])])
        for title, cases in groups.items()
    ]
    summary = FieldList([(title, _summary(cases)) for title, cases in groups.items()])
    notes = list(_notes(record))
    sections = [_limits(record.limits)] if record.limits else []
    sections += tables
    if groups:
        sections.append(Section("Summary", [summary]))
    if notes:
        sections.append(Section("Notes", [Notes(notes)]))
    context = timestamp(record.created_at) + in_brackets(record.details)
    return Document("Kernel benchmark", _answer(record), sections, context, _key_figures(record))


def rows(record: Bench) -> Iterator[dict[str, object]]:
    """Yield a CSV row for each case, and then one for each limit."""
    empty = dict.fromkeys([*CaseResult.model_fields, *CaseTiming.model_fields])
    del empty["figures"], empty["latencies_ms"]
    for case in record.cases:
        figures = case.figures.model_dump(exclude={"latencies_ms"}) if case.figures else {}
        yield empty | case.model_dump(exclude={"figures"}) | figures
    if record.limits:
        for precision, gops in record.limits.arithmetic_gops.items():
            yield empty | {"name": "multiply-add", "group": "arithmetic", "precision": precision, "gops": gops}
        for level in record.limits.bandwidth:
            for kind, gbps in (("read", level.read_gbps), ("read and write", level.read_write_gbps)):
                yield empty | {"name": f"{level.name} {kind}", "group": "bandwidth", "gbps": gbps}


def _answer(record: Bench) -> StyledText:
    config = record.config
    shares = _shares(record.cases)
    threads = "" if "adapter" in record.details else f", {count(config.threads, 'thread')}"
    setting = Span(f"{config.backend}, {config.precision}{threads}", "strong")
    words: list[StyledText] = [setting, " ", ran_on(record.measured_on), adapter(record.details)]
    if record.cases:
        right = sum(case.outcome == "right" for case in record.cases)
        words += [f": {count(right, 'case')} right"]
        for outcome, tone in _FAILURE_TONES.items():
            amount = sum(case.outcome == outcome for case in record.cases)
            if amount:
                words += [", ", Span(f"{amount} {outcome}", tone)]
    if shares:
        words += [", typically at ", Span(percent(median(shares)), "figure"), " of the limit"]
    if record.interrupted:
        words.append(Span(" (interrupted)", "warning"))
    return words


def _key_figures(record: Bench) -> list[KeyFigure]:
    if not record.limits:
        return []
    precision = record.config.precision
    memory = record.limits.bandwidth[-1]
    key_figures = [KeyFigure("Memory bandwidth", rate(memory.read_gbps * 1e9, "B/s"), "reading")]
    if gops := record.limits.arithmetic_gops.get(precision):
        key_figures.insert(0, KeyFigure("Arithmetic limit", rate(gops * 1e9, "OP/s"), f"in {precision}"))
    if shares := _shares(record.cases):
        key_figures.append(KeyFigure("Share of the limit", percent(median(shares)), _range(shares)))
    return key_figures


def _limits(limits: DeviceLimits) -> Section:
    arithmetic = ", ".join(f"{name} {rate(gops * 1e9, 'OP/s')}" for name, gops in limits.arithmetic_gops.items())
    titles = ("Working set", "Read GB/s", "Read + write GB/s")
    columns = [Column("Bandwidth"), *(Column(title, numeric=True) for title in titles)]
    levels = [
        (level.name, size(level.working_set_bytes), number(level.read_gbps), number(level.read_write_gbps))
        for level in limits.bandwidth
    ]
    return Section("Measured limits", [FieldList([("Arithmetic", arithmetic)]), Table(columns, levels)])


def _row(case: CaseResult, precision: str) -> list[StyledText | BarCell]:
    name: StyledText = [case.name, Span("" if case.precision == precision else f" in {case.precision}", "faint")]
    figures = case.figures
    if not figures:
        return [name, "", "", "", "", Span(case.outcome, _FAILURE_TONES.get(case.outcome, "warning"))]
    speeds = [number(figures.latency_ms), number(figures.gops), number(figures.gbps)]
    share = figures.share_of_limit
    if figures.bound is None or figures.limit is None or share is None:
        return [name, *speeds, "", ""]
    return [name, *speeds, f"{number(figures.limit)} {_UNITS[figures.bound]}", BarCell(min(share, 1), percent(share))]


def _summary(cases: Sequence[CaseResult]) -> str:
    timed = [case.figures for case in cases if case.figures]
    if not timed:
        return "none was timed"
    gops = max(timing.gops for timing in timed)
    gbps = max(timing.gbps for timing in timed)
    best = f"up to {number(gops)} GOP/s and {number(gbps)} GB/s"
    total = duration(sum(timing.latency_ms for timing in timed))
    shares = _shares(cases)
    return f"{count(len(timed), 'case')} in {total}, {best}" + (f", {_range(shares)} of the limit" if shares else "")


def _notes(record: Bench) -> Iterator[Note]:
    yield from map(Note, record.notes)
    failed: dict[tuple[str, str], list[str]] = {}
    for case in record.cases:
        if case.reason:
            failed.setdefault((case.outcome, case.reason), []).append(case.name)
        figures = case.figures
        if not figures:
            continue
        if figures.operations_done and figures.operations_done < figures.operations:
            done = figures.operations_done / figures.operations
            yield Note(
                f"{case.name} does {percent(done)} of the multiplications that define it.",
                f"Its GOP/s counts them all. Its share counts those done: {number(done * figures.gops)} GOP/s.",
            )
        elif (figures.share_of_limit or 0) > MAX_PLAUSIBLE_SHARE:
            yield Note(
                f"{case.name} is beyond the limit.",
                "Something slowed the probe, or the engine saves multiplications without saying so, as Winograd's "
                "method does. Run it again on an idle device.",
                "warning",
            )
    for (outcome, reason), names in failed.items():
        yield Note(f"{outcome.title()}: {', '.join(names)}", reason, _FAILURE_TONES.get(outcome, "warning"))


def _shares(cases: Sequence[CaseResult]) -> list[float]:
    return [case.figures.share_of_limit for case in cases if case.figures and case.figures.share_of_limit]


def _range(shares: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys((percent(min(shares)), percent(max(shares)))))
