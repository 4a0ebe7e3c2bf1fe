"""A profile, in any mode."""

from collections.abc import Iterator

from palmtop.records.profile import Report
from palmtop.reports.document import Document, Facts, Notes, Section, Span, Tile, Words
from palmtop.reports.profile import advice, energy, facts, latency, layers, memory, realtime
from palmtop.reports.sheet import flattened
from palmtop.units import duration, megabytes, percent, with_milli

RECORD = Report


def document(report: Report) -> Document:
    config = report.config
    is_memory = config.profiling_mode == "memory"
    return Document(
        title=config.model_name,
        answer=_answer(report),
        context=f"{facts.setting_in_brief(report)} · {facts.inputs(config)} · {facts.moment(report.created_at)}",
        tiles=_tiles(report),
        sections=[
            Section("", [Notes(advice.headlines(report))]),
            Section("Real time", [Facts(realtime.lines(report.realtime))] if report.realtime else []),
            Section("Latency over time", latency.over_time(report), half=True),
            Section("Distribution", latency.distribution(report), half=True),
            *energy.sections(report),
            Section("Layers", layers.in_full(report)),
            Section("Roofline", layers.roofline(report), half=True),
            Section("Memory", memory.in_full(report), half=True),
            Section("Advice", [Notes(advice.notes(report))]),
            Section("What ran", [Facts(_conditions(report))]),
        ],
        brief=[
            Section("", [Notes(facts.interruption(report.interrupted))]),
            Section("", [Facts(_brief_lines(report))]),
            Section("Slowest layers", layers.in_brief(report)),
            Section("", [memory.tensors(report.memory.largest_tensors)] * is_memory),
            Section("Warnings", [Notes(advice.warnings(report))]),
            Section("Advice", [Notes(advice.notes(report))]),
        ],
    )


def rows(report: Report) -> Iterator[dict[str, object]]:
    """One table, to be filtered by its first column."""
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


def _answer(report: Report) -> Words:
    """What the mode asked about, or else the latency."""
    config, time = report.config, duration(report.avg_latency_ms)
    finding: Words = ["takes ", Span(time, "figure")]
    if config.profiling_mode == "memory" and report.peak_memory_mb is not None:
        finding = ["peaks at ", Span(megabytes(report.peak_memory_mb), "figure")]
    elif report.realtime:
        finding = [realtime.verdict(report.realtime, report.total_operations), f", taking {time}"]
    elif report.energy and report.energy.joules_per_inference is not None:
        finding = ["uses ", Span(with_milli(report.energy.joules_per_inference, "J"), "figure"), f" and {time} a run"]
    unsensed = report.energy and report.energy.joules_per_inference is None
    caveat = Span("; its energy was not measured" if unsensed else "", "warning")
    place = facts.place(report.measured_on, config.platform)
    return [Span(config.model_name, "strong"), " ", finding, " ", place, facts.adapter(report.backend_details), caveat]


def _tiles(report: Report) -> list[Tile]:
    mean, start, fits = report.avg_latency_ms, report.startup, report.memory.within_budget
    spread = "one run" if report.stdev_latency_ms is None else f"± {duration(report.stdev_latency_ms, mean)}"
    tiles = [
        Tile("Mean latency", duration(mean), spread),
        Tile("p95 latency", duration(report.p95_latency_ms, mean), f"worst {duration(report.max_latency_ms, mean)}"),
        Tile("First result", duration(start.process_start_to_first_result_ms), f"load {duration(start.load_ms)}"),
    ]
    if report.peak_memory_mb is not None:
        verdict = f"{'within' if fits else 'over'} {report.memory.budget_mb} MB"
        tiles.append(Tile("Peak memory", megabytes(report.peak_memory_mb), verdict, "good" if fits else "bad"))
    if report.layers and report.layers.roofline:
        tiles.append(Tile("Roofline", percent(report.layers.roofline.share), "of the device's limit"))
    if agreement := report.agreement:
        passes = agreement.passes_gate
        verdict = "passes the gate" if passes else "does not pass the gate"
        tiles.append(Tile("Agreement", f"{agreement.mean:.4f}", verdict, "good" if passes else "bad"))
    return tiles


def _agreement(report: Report) -> Words:
    is_missing = report.interrupted and report.agreement is None and report.config.precision != "fp32"
    return facts.not_measured(report, "agreement") if is_missing else facts.agreement(report.agreement)


def _brief_lines(report: Report) -> list[tuple[str, Words]]:
    return [
        ("Setting", facts.setting_in_detail(report)),
        ("Choice", facts.choice(report.choice)),
        ("Inputs", facts.inputs(report.config)),
        ("Latency", facts.latency(report)),
        ("Range", facts.extremes(report)),
        ("Drift", facts.drift(report)),
        ("Rate", facts.throughput(report)),
        *(realtime.lines(report.realtime) if report.realtime else []),
        *energy.lines(report),
        ("Start", facts.startup(report)),
        ("Memory", facts.peak_memory(report)),
        ("Parts", memory.parts(report)),
        ("Growth", memory.growth(report) if report.config.profiling_mode == "memory" else ""),
        ("Agreement", _agreement(report)),
    ]


def _conditions(report: Report) -> list[tuple[str, Words]]:
    config, machine = report.config, report.measured_on
    return [
        ("Model", config.model_name),
        ("Setting", facts.setting_in_detail(report)),
        ("Choice", facts.choice(report.choice)),
        ("Agreement", _agreement(report)),
        ("Inputs", facts.inputs(config)),
        ("Runs", f"{config.profiling_mode} mode, {config.warmup_iterations} to warm up; {facts.extremes(report)}"),
        ("Rate", facts.throughput(report)),
        ("Start", facts.startup(report)),
        ("Device", facts.device(machine)),
        ("Version", f"palmtop {machine.palmtop_version}"),
    ]
