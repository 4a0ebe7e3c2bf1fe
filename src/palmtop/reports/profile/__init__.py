"""The view of a `Report`, in any profiling mode. Each module of this package renders one part of it."""

from collections.abc import Iterator

from palmtop.records.profile import Report
from palmtop.reports import phrases
from palmtop.reports.document import Document, FieldList, KeyFigure, Notes, Section, Span, StyledText
from palmtop.reports.profile import advice, energy, latency, layers, memory, realtime
from palmtop.reports.sheet import flattened
from palmtop.units import duration, megabytes, percent, with_milli

RECORD = Report


def document(report: Report) -> Document:
    config = report.config
    is_memory = config.profiling_mode == "memory"
    context = [phrases.setting_in_brief(report), phrases.inputs(config), phrases.timestamp(report.created_at)]
    return Document(
        title=config.model_name,
        answer=_answer(report),
        context=" · ".join(context),
        key_figures=_key_figures(report),
        sections=[
            Section("", [Notes(advice.headlines(report))]),
            Section("Real time", [FieldList(realtime.lines(report.realtime))] if report.realtime else []),
            Section("Latency over time", latency.over_time(report), half_width=True),
            Section("Distribution", latency.distribution(report), half_width=True),
            *energy.sections(report),
            Section("Layers", layers.in_full(report)),
            Section("Roofline", layers.roofline(report), half_width=True),
            Section("Memory", memory.in_full(report), half_width=True),
            Section("Advice", [Notes(advice.notes(report))]),
            Section("What ran", [FieldList(_conditions(report))]),
        ],
        brief=[
            Section("", [Notes(phrases.interruption(report.interrupted))]),
            Section("", [FieldList(_brief_lines(report))]),
            Section("Slowest layers", layers.in_brief(report)),
            Section("", [memory.tensors(report.memory.largest_tensors)] if is_memory else []),
            Section("Warnings", [Notes(advice.warnings(report))]),
            Section("Advice", [Notes(advice.notes(report))]),
        ],
    )


def rows(report: Report) -> Iterator[dict[str, object]]:
    """Yield everything as the rows of one CSV table, whose first column says what kind of row each is."""
    for name, value in flattened(report.model_dump(mode="json", exclude={"latencies_ms", "starts_ms"})).items():
        yield {"row": "figure", "name": name, "value": value}
    for warning in report.warnings:
        yield {"row": "warning", "name": warning.kind, "value": warning.message}
    for rank, sentence in enumerate(report.recommendations, 1):
        yield {"row": "recommendation", "name": rank, "value": sentence}
    for layer in report.layers.layers if report.layers else ():
        yield {"row": "layer", **layer.model_dump()}
    for run, (start, ms) in enumerate(zip(latency.starts(report), report.latencies_ms, strict=True), 1):
        yield {"row": "run", "name": run, "start_ms": start if report.starts_ms else None, "ms": ms}
    for sample in report.energy.samples if report.energy else ():
        yield {"row": "sensor", "start_ms": sample.at_ms, **sample.model_dump(exclude={"at_ms"})}


def _answer(report: Report) -> StyledText:
    """Return the opening sentence, which gives the figure that the mode is about, or else the latency."""
    config = report.config
    time = duration(report.avg_latency_ms)
    finding: StyledText = ["takes ", Span(time, "figure")]
    if config.profiling_mode == "memory" and report.peak_memory_mb is not None:
        finding = ["peaks at ", Span(megabytes(report.peak_memory_mb), "figure")]
    elif report.realtime:
        finding = [realtime.verdict(report.realtime, report.total_operations), f", taking {time}"]
    elif report.energy and report.energy.joules_per_inference is not None:
        finding = ["uses ", Span(with_milli(report.energy.joules_per_inference, "J"), "figure"), f" and {time} a run"]
    unsensed = report.energy and report.energy.joules_per_inference is None
    caveat = Span("; its energy was not measured" if unsensed else "", "warning")
    ran_on = phrases.ran_on(report.measured_on, config.platform)
    return [
        Span(config.model_name, "strong"),
        " ",
        finding,
        " ",
        ran_on,
        phrases.adapter(report.backend_details),
        caveat,
    ]


def _key_figures(report: Report) -> list[KeyFigure]:
    mean = report.avg_latency_ms
    start = report.startup
    fits = report.memory.within_budget
    spread = "one run" if report.stdev_latency_ms is None else f"± {duration(report.stdev_latency_ms, mean)}"
    key_figures = [
        KeyFigure("Mean latency", duration(mean), spread),
        KeyFigure(
            "p95 latency", duration(report.p95_latency_ms, mean), f"worst {duration(report.max_latency_ms, mean)}"
        ),
        KeyFigure("First result", duration(start.process_start_to_first_result_ms), f"load {duration(start.load_ms)}"),
    ]
    if report.peak_memory_mb is not None:
        verdict = f"{'within' if fits else 'over'} {report.memory.budget_mb} MB"
        key_figures.append(
            KeyFigure("Peak memory", megabytes(report.peak_memory_mb), verdict, "good" if fits else "bad")
        )
    if report.layers and report.layers.roofline:
        key_figures.append(KeyFigure("Roofline", percent(report.layers.roofline.share), "of the device's limit"))
    if agreement := report.agreement:
        passes = agreement.passes_gate
        verdict = "passes the gate" if passes else "does not pass the gate"
        key_figures.append(KeyFigure("Agreement", f"{agreement.mean:.4f}", verdict, "good" if passes else "bad"))
    return key_figures


def _agreement(report: Report) -> StyledText:
    is_missing = report.interrupted and report.agreement is None and report.config.precision != "fp32"
    return phrases.not_measured(report, "agreement") if is_missing else phrases.agreement(report.agreement)


def _brief_lines(report: Report) -> list[tuple[str, StyledText]]:
    return [
        ("Setting", phrases.setting_in_detail(report)),
        ("Choice", phrases.choice(report.choice)),
        ("Inputs", phrases.inputs(report.config)),
        ("Latency", phrases.latency(report)),
        ("Range", phrases.extremes(report)),
        ("Drift", phrases.drift(report)),
        ("Rate", phrases.throughput(report)),
        *(realtime.lines(report.realtime) if report.realtime else []),
        *energy.lines(report),
        ("Start", phrases.startup(report)),
        ("Memory", phrases.peak_memory(report)),
        ("Parts", memory.parts(report)),
        ("Growth", memory.growth(report) if report.config.profiling_mode == "memory" else ""),
        ("Agreement", _agreement(report)),
    ]


def _conditions(report: Report) -> list[tuple[str, StyledText]]:
    config = report.config
    machine = report.measured_on
    return [
        ("Model", config.model_name),
        ("Setting", phrases.setting_in_detail(report)),
        ("Choice", phrases.choice(report.choice)),
        ("Agreement", _agreement(report)),
        ("Inputs", phrases.inputs(config)),
        ("Runs", f"{config.profiling_mode} mode, {config.warmup_iterations} to warm up; {phrases.extremes(report)}"),
        ("Rate", phrases.throughput(report)),
        ("Start", phrases.startup(report)),
        ("Device", phrases.device(machine)),
        ("Version", f"palmtop {machine.palmtop_version}"),
    ]
