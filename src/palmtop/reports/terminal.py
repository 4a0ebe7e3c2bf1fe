"""The summary that a terminal shows: the answer first, then the figures behind it."""

import math
from collections import Counter

from rich.text import Text

from palmtop.profiling.report import Config, Report

_TARGETS = {"android": "on an Android phone", "ios": "on an iOS device", "web": "in a browser"}


def summary(report: Report) -> Text:
    """Styled spans rather than markup, so that names and paths stay as they were typed."""
    rows = {
        "Setting": Text(_setting(report)),
        "Choice": _choice(report),
        "Inputs": Text(_inputs(report.config)),
        "Latency": Text(_latency(report)),
        "Range": Text(_range(report)),
        "Rate": Text(f"{report.throughput_ops_per_sec:.1f} inferences/s, {report.cpu_usage_percent:.0f}% CPU"),
        "Start": Text(_startup(report)),
        "Memory": _memory(report),
        "Agreement": _agreement(report),
    }
    lines = [_answer(report), Text()]
    lines += [Text.assemble((f"  {label:<11}", "bold"), row) for label, row in rows.items() if row]
    if report.recommendations:
        lines += [Text(), *(Text(advice, "yellow") for advice in report.recommendations)]
    return Text("\n").join(lines)


def _answer(report: Report) -> Text:
    target = _TARGETS.get(report.config.platform)
    return Text.assemble(
        (report.config.model_name, "bold"),
        " takes ",
        (_time(report.avg_latency_ms), "bold green"),
        f" on this machine ({report.measured_on.processor})",
        (f", and was not timed {target}" if target else "", "yellow"),
    )


def _setting(report: Report) -> str:
    config = report.config
    parts = [config.backend, config.precision, _count(config.threads, "thread")]
    parts += [flag for flag, on in (("--no-fuse", config.no_fuse), ("--no-optimize", config.no_optimize)) if on]
    details = "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in report.backend_details.items())
    return ", ".join(parts) + (f" ({details})" if details else "")


def _choice(report: Report) -> Text:
    if (choice := report.choice) is None:
        return Text()
    if choice.reason:
        return Text(f"fp32, because {choice.reason}", "yellow")
    counts = Counter(choice.layers.values()).most_common()
    states = ((count, "already quantised" if kind == "quantised" else f"in {kind}") for kind, count in counts)
    return Text(", ".join(f"{_count(count, 'layer')} {state}" for count, state in states))


def _inputs(config: Config) -> str:
    if len(config.input_shapes) > 1:
        return f"{config.inputs}: {config.num_timed_inputs} in turn, of {len(config.input_shapes)} shapes"
    if config.batch_size and config.sequence_length:
        return f"{config.inputs}: batch {config.batch_size}, length {config.sequence_length}"
    shapes = (f"{name}={'x'.join(map(str, shape)) or 'scalar'}" for name, shape in config.input_shapes[0].items())
    return f"{config.inputs}: {', '.join(shapes) or 'none'}"


def _latency(report: Report) -> str:
    mean = report.avg_latency_ms
    spread = "" if report.stdev_latency_ms is None else f" ± {_time(report.stdev_latency_ms, mean)}"
    median, p95 = _time(report.median_latency_ms, mean), _time(report.p95_latency_ms, mean)
    return f"{_time(mean)}{spread}, median {median}, p95 {p95}"


def _range(report: Report) -> str:
    least, most = (_time(time, report.avg_latency_ms) for time in (report.min_latency_ms, report.max_latency_ms))
    return f"{least} to {most} in {_count(report.total_operations, 'run')}"


def _startup(report: Report) -> str:
    startup = report.startup
    loading = "load" if startup.from_cache else "load without a cache"
    compiling = "" if startup.compile_ms is None else f"; compiled beforehand in {_time(startup.compile_ms)}"
    return (
        f"{_time(startup.process_start_to_first_result_ms)} to the first result "
        f"({loading} {_time(startup.load_ms)}, first run {_time(startup.first_run_ms)}){compiling}"
    )


def _memory(report: Report) -> Text:
    memory = report.memory
    if report.peak_memory_mb is None:
        return Text(f"not measured: {report.not_measured['peak_memory_mb']}")
    phases = {"loading": memory.loading_peak_mb, "running": memory.running_peak_mb}
    apart = ", ".join(f"{phase} {peak:.0f} MB" for phase, peak in phases.items() if peak is not None)
    return Text.assemble(
        f"{report.peak_memory_mb:.0f} MB at its peak ({apart}): ",
        ("within", "green") if memory.within_budget else ("over", "red"),
        f" the {report.config.platform} budget of {memory.budget_mb} MB",
    )


def _agreement(report: Report) -> Text:
    if (agreement := report.agreement) is None:
        return Text()
    inputs = _count(agreement.num_inputs, "real input" if agreement.real_inputs else "generated input")
    return Text.assemble(
        f"mean {agreement.mean:.5f}, worst {agreement.worst:.5f} against fp32 on {inputs}: ",
        ("passes", "green") if agreement.passes_gate else ("does not pass", "red"),
        " the gate",
    )


def _time(ms: float, like: float | None = None) -> str:
    """With the unit and the decimals that show `like` to three digits, so that related figures line up."""
    like = like or ms
    unit, scale = ("s", 1e-3) if like >= 1000 else ("ms", 1.0) if like >= 1 else ("µs", 1e3)
    decimals = max(0, 2 - math.floor(math.log10(like * scale))) if like else 0
    return f"{ms * scale:.{decimals}f} {unit}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
