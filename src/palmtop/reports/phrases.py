"""Phrases that the views share. Each function words one fact of a record, such as its device, setting or latency."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from palmtop.accuracy.agreement import Agreement
from palmtop.backends.settings import SWITCHES
from palmtop.flags import long_form
from palmtop.options import MEMORY_BUDGETS_MB
from palmtop.records.profile import Machine, PrecisionChoice, ProfileConfig, Report
from palmtop.reports.document import Column, Note, Span, StyledText
from palmtop.units import MISSING, count, duration, megabytes, shape

_TARGETS = {"android": "on an Android phone", "ios": "on an iOS device", "web": "in a browser"}

AGREEMENT = Column("Agreement / worst", numeric=True, minor=True)


def device_name(machine: Machine) -> str:
    return "this machine" if machine.device == "local" else machine.name or machine.device


def ran_on(machine: Machine, platform: str = "generic") -> StyledText:
    """Name the device that ran the model, with a disclaimer if it is not of the platform that was asked for."""
    target = None if machine.platform == platform else _TARGETS.get(platform)
    disclaimer = Span(f", and was not timed {target}" if target else "", "warning")
    name = machine.details.get("browser")
    browser = f"in {name} " if name else ""
    return [f"{browser}on {device_name(machine)} ({machine.processor})", disclaimer]


def adapter(details: Mapping[str, str]) -> Span:
    """Name the GPU adapter. This follows `ran_on`, which names only the CPU."""
    name = details.get("adapter", "")
    return Span(f", with {name}" if name else "", "warning" if "software" in name else "strong")


def device(machine: Machine) -> str:
    parts = [machine.device, machine.name, machine.processor, machine.architecture, count(machine.usable_cpus, "CPU")]
    return ", ".join(filter(None, [*parts, machine.system])) + in_brackets(machine.details)


def timestamp(time: datetime) -> str:
    return f"{time.day} {time:%B %Y, %H:%M %Z}".strip()


def interruption(interrupted: bool) -> list[Note]:
    if not interrupted:
        return []
    return [Note(Span("Interrupted: this is what had been measured by then.", "warning"), tone="warning")]


def setting(config: ProfileConfig) -> str:
    parts = [config.backend, *filter(None, [config.accelerator]), config.precision]
    if config.uses_threads:
        parts.append(count(config.threads, "thread"))
    if config.preset:
        parts.append(f"--preset {config.preset}")
    parts += [f"{name}={value}" for name, value in config.options.items()]
    parts += [long_form(name) for name in SWITCHES if getattr(config, name)]
    return ", ".join(parts)


def setting_in_brief(report: Report) -> str:
    """Give the setting, and the precision of the matmuls if it differs, as it does in a file that came quantised."""
    products = report.backend_details.get("products", report.config.precision)
    return setting(report.config) + ("" if products == report.config.precision else f" (products {products})")


def setting_in_detail(report: Report) -> str:
    return setting(report.config) + in_brackets(report.backend_details)


def choice(chosen: PrecisionChoice | None) -> StyledText:
    if chosen is None:
        return ""
    if chosen.reason:
        return Span(f"fp32, because {chosen.reason}", "warning")
    counts = Counter(chosen.layers.values()).most_common()
    states = ((amount, "already quantised" if kind == "quantised" else f"in {kind}") for kind, amount in counts)
    return ", ".join(f"{count(amount, 'layer')} {state}" for amount, state in states)


def inputs(config: ProfileConfig) -> str:
    if len(config.input_shapes) > 1:
        return f"{config.inputs}: {config.num_timed_inputs} in rotation, of {len(config.input_shapes)} shapes"
    if config.batch_size and config.sequence_length:
        return f"{config.inputs}: batch {config.batch_size}, length {config.sequence_length}"
    shapes = (f"{name}={shape(sizes)}" for feed in config.input_shapes for name, sizes in feed.items())
    return f"{config.inputs}: {', '.join(shapes) or 'none'}"


def latency(report: Report) -> str:
    mean = report.avg_latency_ms
    spread = "" if report.stdev_latency_ms is None else f" ± {duration(report.stdev_latency_ms, mean)}"
    ranks = (f"{name} {duration(time, mean)}" for name, time in percentiles(report).items())
    return f"{duration(mean)}{spread}, {', '.join(ranks)}"


def percentiles(report: Report) -> dict[str, float]:
    times = {
        "median": report.median_latency_ms,
        "p90": report.p90_latency_ms,
        "p95": report.p95_latency_ms,
        "p99": report.p99_latency_ms,
    }
    return {name: time for name, time in times.items() if time is not None}


def drift(report: Report) -> str:
    if report.drift is None or not report.drift.flagged:
        return ""
    return f"{duration(report.drift.early_ms)} early, {duration(report.drift.sustained_ms)} sustained"


def extremes(report: Report) -> str:
    fastest = duration(report.min_latency_ms, report.avg_latency_ms)
    slowest = duration(report.max_latency_ms, report.avg_latency_ms)
    return f"{fastest} to {slowest} in {count(report.total_operations, 'run')}"


def throughput(report: Report) -> str:
    busy = " while busy" if report.realtime else ""
    cpu = "" if report.cpu_usage_percent is None else f", {report.cpu_usage_percent:.0f}% CPU"
    return f"{report.throughput_ops_per_sec:.1f} inferences/s{busy}{cpu}"


def startup(report: Report) -> str:
    start = report.startup
    loading = "load" if start.from_cache else "load without a cache"
    compiling = "" if start.compile_ms is None else f"; compiled beforehand in {duration(start.compile_ms)}"
    return (
        f"{duration(start.process_start_to_first_result_ms)} to the first result "
        f"({loading} {duration(start.load_ms)}, first run {duration(start.first_run_ms)}){compiling}"
    )


def peak_memory(report: Report) -> StyledText:
    memory = report.memory
    if report.peak_memory_mb is None:
        return not_measured(report, "peak_memory_mb")
    phases = {"loading": memory.loading_peak_mb, "running": memory.running_peak_mb}
    apart = ", ".join(f"{phase} {megabytes(peak)}" for phase, peak in phases.items() if peak is not None)
    return [
        f"{megabytes(report.peak_memory_mb)} at its peak ({apart}): ",
        Span("within", "good") if memory.within_budget else Span("over", "bad"),
        f" {budget(report)}",
    ]


def budget(report: Report) -> str:
    platform = report.config.platform
    mb = report.memory.budget_mb
    is_platforms_own = MEMORY_BUDGETS_MB.get(platform) == mb
    return f"the {platform} budget of {mb} MB" if is_platforms_own else f"the budget of {mb} MB"


def agreement(measured: Agreement | None, reference: str = "fp32") -> StyledText:
    if measured is None:
        return ""
    checked = count(measured.num_inputs, "real input" if measured.real_inputs else "generated input")
    if measured.num_search_inputs:
        checked += " that auto did not choose on"
    measures = "".join(f", {name} {scores.mean:.5f}" for name, scores in measured.measures.items())
    return [
        f"mean {measured.mean:.5f}, worst {measured.worst:.5f}{measures} against {reference} on {checked}: ",
        Span("passes", "good") if measured.passes_gate else Span("does not pass", "bad"),
        " the gate",
    ]


def flags(text: str) -> StyledText:
    """Put each flag and its value in one span, which a narrow page keeps on one line."""
    return [[" " if index else "", Span(flag, "code")] for index, flag in enumerate(re.split(r" (?=-)", text))]


def agreement_cell(measured: Agreement | None, is_exact: bool = True) -> StyledText:
    if measured is None:
        return Span("fp32" if is_exact else MISSING, "faint")
    return Span(f"{measured.mean:.4f} / {measured.worst:.4f}", "plain" if measured.passes_gate else "bad")


def agreement_columns(measured: Agreement | None) -> dict[str, object]:
    return {f"agreement_{field}": measured and getattr(measured, field) for field in ("mean", "worst", "passes_gate")}


def not_measured(report: Report, field: str) -> Span:
    reason = report.not_measured.get(field)
    return Span(f"not measured: {reason}" if reason else "not measured", "faint")


def in_brackets(details: Mapping[str, str]) -> str:
    listed = "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in details.items())
    return f" ({listed})" if listed else ""
