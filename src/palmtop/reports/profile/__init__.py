"""A profile, in any mode."""

from collections.abc import Iterator

from palmtop.profiling.report import Report
from palmtop.reports.document import Document, Facts, Note, Notes, Section, Span
from palmtop.reports.profile import facts
from palmtop.reports.units import duration

RECORD = Report


def document(report: Report) -> Document:
    config = report.config
    lines = [
        ("Setting", facts.setting_in_detail(report)),
        ("Choice", facts.choice(report)),
        ("Inputs", facts.inputs(config)),
        ("Latency", facts.latency(report)),
        ("Range", facts.extremes(report)),
        ("Rate", facts.throughput(report)),
        ("Start", facts.startup(report)),
        ("Memory", facts.peak_memory(report)),
        ("Agreement", facts.agreement(report.agreement)),
    ]
    time, place = Span(duration(report.avg_latency_ms), "figure"), facts.place(report.measured_on, config.platform)
    return Document(
        config.model_name,
        [Span(config.model_name, "strong"), " takes ", time, " ", place],
        [Section("", [Facts(lines)]), Section("Advice", [Notes([Note(text) for text in report.recommendations])])],
    )


def rows(report: Report) -> Iterator[dict[str, object]]:
    for run, latency in enumerate(report.latencies_ms, 1):
        yield {"run": run, "latency_ms": latency}
