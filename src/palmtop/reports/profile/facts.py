"""The lines of a profile that every mode has."""

from collections import Counter

from palmtop.profiling.agreement import Agreement
from palmtop.profiling.report import Config, Machine, Report
from palmtop.reports.document import Span, Words
from palmtop.reports.units import count, duration, megabytes, shape

_TARGETS = {"android": "on an Android phone", "ios": "on an iOS device", "web": "in a browser"}


def place(machine: Machine, platform: str = "generic") -> Words:
    """The device that ran it. If that is not of the platform that was asked for, it says so."""
    if machine.device != "local":
        return f"on {machine.device} ({machine.processor})"
    target = _TARGETS.get(platform)
    return [
        f"on this machine ({machine.processor})",
        Span(f", and was not timed {target}" if target else "", "warning"),
    ]


def setting(config: Config) -> str:
    parts = [config.backend, config.precision, count(config.threads, "thread")]
    parts += [flag for flag, on in (("--no-fuse", config.no_fuse), ("--no-optimize", config.no_optimize)) if on]
    return ", ".join(parts)


def setting_in_detail(report: Report) -> str:
    details = "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in report.backend_details.items())
    return setting(report.config) + (f" ({details})" if details else "")


def choice(report: Report) -> Words:
    if (chosen := report.choice) is None:
        return ""
    if chosen.reason:
        return Span(f"fp32, because {chosen.reason}", "warning")
    counts = Counter(chosen.layers.values()).most_common()
    states = ((amount, "already quantised" if kind == "quantised" else f"in {kind}") for kind, amount in counts)
    return ", ".join(f"{count(amount, 'layer')} {state}" for amount, state in states)


def inputs(config: Config) -> str:
    if len(config.input_shapes) > 1:
        return f"{config.inputs}: {config.num_timed_inputs} in turn, of {len(config.input_shapes)} shapes"
    if config.batch_size and config.sequence_length:
        return f"{config.inputs}: batch {config.batch_size}, length {config.sequence_length}"
    shapes = (f"{name}={shape(sizes)}" for feed in config.input_shapes for name, sizes in feed.items())
    return f"{config.inputs}: {', '.join(shapes) or 'none'}"


def latency(report: Report) -> str:
    mean = report.avg_latency_ms
    spread = "" if report.stdev_latency_ms is None else f" ± {duration(report.stdev_latency_ms, mean)}"
    median, p95 = duration(report.median_latency_ms, mean), duration(report.p95_latency_ms, mean)
    return f"{duration(mean)}{spread}, median {median}, p95 {p95}"


def extremes(report: Report) -> str:
    least, most = (duration(time, report.avg_latency_ms) for time in (report.min_latency_ms, report.max_latency_ms))
    return f"{least} to {most} in {count(report.total_operations, 'run')}"


def throughput(report: Report) -> str:
    return f"{report.throughput_ops_per_sec:.1f} inferences/s, {report.cpu_usage_percent:.0f}% CPU"


def startup(report: Report) -> str:
    start = report.startup
    loading = "load" if start.from_cache else "load without a cache"
    compiling = "" if start.compile_ms is None else f"; compiled beforehand in {duration(start.compile_ms)}"
    return (
        f"{duration(start.process_start_to_first_result_ms)} to the first result "
        f"({loading} {duration(start.load_ms)}, first run {duration(start.first_run_ms)}){compiling}"
    )


def peak_memory(report: Report) -> Words:
    memory = report.memory
    if report.peak_memory_mb is None:
        return not_measured(report, "peak_memory_mb")
    phases = {"loading": memory.loading_peak_mb, "running": memory.running_peak_mb}
    apart = ", ".join(f"{phase} {megabytes(peak)}" for phase, peak in phases.items() if peak is not None)
    return [
        f"{megabytes(report.peak_memory_mb)} at its peak ({apart}): ",
        Span("within", "good") if memory.within_budget else Span("over", "bad"),
        f" the {report.config.platform} budget of {memory.budget_mb} MB",
    ]


def agreement(measured: Agreement | None) -> Words:
    if measured is None:
        return ""
    checked = count(measured.num_inputs, "real input" if measured.real_inputs else "generated input")
    return [
        f"mean {measured.mean:.5f}, worst {measured.worst:.5f} against fp32 on {checked}: ",
        Span("passes", "good") if measured.passes_gate else Span("does not pass", "bad"),
        " the gate",
    ]


def not_measured(report: Report, field: str) -> Span:
    reason = report.not_measured.get(field)
    return Span(f"not measured: {reason}" if reason else "not measured", "faint")
