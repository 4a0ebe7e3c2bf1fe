"""The view of a `Fleet`: one model on several devices, fastest first."""

from collections.abc import Iterator

from palmtop.records.profile import Fleet, Report
from palmtop.reports import phrases
from palmtop.reports.document import BarCell, Column, Document, Note, Notes, Section, Span, StyledText, Table
from palmtop.reports.profile import advice, latency
from palmtop.reports.sheet import flattened
from palmtop.units import count, duration, megabytes, with_milli

RECORD = Fleet

_COLUMNS = (
    Column("Device"),
    Column("Processor", minor=True),
    Column("Setting", minor=True),
    Column("Latency", numeric=True),
    Column("p95", numeric=True, minor=True),
    Column("Memory", numeric=True),
    phrases.AGREEMENT,
)


def document(fleet: Fleet) -> Document:
    reports = sorted(fleet.reports, key=lambda report: report.avg_latency_ms)
    failures = [Note([Span(device, "strong"), f": {error}"], tone="bad") for device, error in fleet.failures.items()]
    overview = [
        Section("Devices", [_table(reports), Notes(_caveats(reports))]),
        Section("Failed", [Notes(failures)]),
    ]
    charts = [
        Section(_title(report), [*latency.over_time(report), Notes(advice.headlines(report))], half_width=True)
        for report in reports
    ]
    return Document(
        title=reports[0].config.model_name if reports else "no device",
        answer=[_answer(reports), Span(f"; {count(len(failures), 'device')} failed" if failures else "", "bad")],
        context=f"{phrases.inputs(reports[0].config)} · {phrases.timestamp(reports[0].created_at)}" if reports else "",
        sections=[*overview, *charts],
        brief=[*overview, *(Section(_title(report), [Notes(advice.headlines(report))]) for report in reports)],
    )


def rows(fleet: Fleet) -> Iterator[dict[str, object]]:
    for report in fleet.reports:
        fields = report.model_dump(mode="json", exclude={"not_measured", "choice"})
        yield {"device": report.measured_on.device, "error": None, **flattened(fields)}
    for device, error in fleet.failures.items():
        yield {"device": device, "error": error}


def _answer(reports: list[Report]) -> StyledText:
    if not reports:
        return "Nothing was measured"
    times = dict.fromkeys(duration(report.avg_latency_ms) for report in (reports[0], reports[-1]))
    name = Span(reports[0].config.model_name, "strong")
    return [name, " takes ", Span(" to ".join(times), "figure"), f" on {count(len(reports), 'device')}"]


def _title(report: Report) -> str:
    machine = report.measured_on
    return f"{machine.name} ({machine.device})" if machine.name else machine.device


def _table(reports: list[Report]) -> Table:
    """Tabulate the devices, with an extra column for missed deadlines or energy if the mode measured them."""
    slowest = max((report.avg_latency_ms for report in reports), default=0)
    columns = list(_COLUMNS)
    lines = [_row(report, slowest) for report in reports]
    for title, cell in (("Missed", _missed), ("Energy", _joules)):
        if any(map(cell, reports)):
            columns.append(Column(title, numeric=True))
            lines = [[*line, cell(report)] for line, report in zip(lines, reports, strict=True)]
    return Table(columns, lines)


def _missed(report: Report) -> str:
    return f"{report.realtime.missed_deadlines:,} of {report.total_operations:,}" if report.realtime else ""


def _joules(report: Report) -> str:
    return with_milli(report.energy.joules_per_inference, "J") if report.energy else ""


def _caveats(reports: list[Report]) -> list[Note]:
    in_python = [_title(report) for report in reports if report.measured_on.python_version]
    if 0 < len(in_python) < len(reports):
        return [Note(f"The figures of {', '.join(in_python)} include Python, and the others' do not.")]
    return []


def _row(report: Report, slowest: float) -> list[StyledText | BarCell]:
    return [
        _title(report),
        report.measured_on.processor,
        phrases.setting_in_brief(report),
        BarCell(report.avg_latency_ms / slowest if slowest else 0, duration(report.avg_latency_ms)),
        duration(report.p95_latency_ms, report.avg_latency_ms),
        Span(megabytes(report.peak_memory_mb), "bad" if report.memory.within_budget is False else "plain"),
        phrases.agreement_cell(report.agreement, report.config.precision == "fp32"),
    ]
