"""Turn raw measurements into the report."""

import math
import platform
import statistics
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from palmtop import hardware
from palmtop.profiling.agreement import Agreement
from palmtop.profiling.measure import Compiled, Timings
from palmtop.profiling.options import MEMORY_BUDGETS_MB, Options
from palmtop.profiling.report import Config, Machine, Memory, PrecisionChoice, Report, Startup
from palmtop.profiling.sizes import BATCH, LENGTH, Interface
from palmtop.profiling.workload import Workload

_NO_PEAK = "this system does not report a process's peak memory"
_CACHED = "the model was already compiled"


def summarize(
    name: str, options: Options, compiled: Compiled, workload: Workload, timings: Timings, agreement: Agreement | None
) -> Report:
    latencies = [1000 * sample for sample in timings.samples]
    peaks = [peak for peak in (timings.loading_peak_mb, timings.last_peak_mb) if peak is not None]
    peak, budget = max(peaks, default=None), MEMORY_BUDGETS_MB[options.platform]
    report = Report(
        created_at=datetime.now(UTC),
        config=_config(name, options, Interface(compiled.inputs, compiled.limits), workload, timings),
        measured_on=_machine(options),
        backend_details=dict(timings.details),
        avg_latency_ms=statistics.fmean(latencies),
        stdev_latency_ms=statistics.stdev(latencies) if len(latencies) > 1 else None,
        min_latency_ms=min(latencies),
        median_latency_ms=statistics.median(latencies),
        p95_latency_ms=float(np.percentile(latencies, 95)),
        max_latency_ms=max(latencies),
        throughput_ops_per_sec=len(latencies) / sum(timings.samples),
        total_operations=len(latencies),
        peak_memory_mb=peak,
        cpu_usage_percent=timings.cpu_percent,
        startup=Startup(
            compile_ms=None if compiled.seconds is None else 1000 * compiled.seconds,
            from_cache=timings.from_cache,
            load_ms=1000 * timings.load,
            first_run_ms=1000 * timings.first_run,
            process_start_to_first_result_ms=1000 * timings.start_to_first_result,
        ),
        memory=Memory(
            compiling_peak_mb=compiled.peak_mb,
            loading_peak_mb=timings.loading_peak_mb,
            running_peak_mb=timings.running_peak_mb,
            budget_mb=budget,
            within_budget=None if peak is None else peak <= budget,
        ),
        agreement=agreement,
        choice=PrecisionChoice(**timings.choice._asdict()) if timings.choice else None,
        recommendations=[],
        not_measured={},
        latencies_ms=latencies,
    )
    return report.model_copy(update={"recommendations": _advice(report), "not_measured": _reasons_for_nulls(report)})


def _config(name: str, options: Options, interface: Interface, workload: Workload, timings: Timings) -> Config:
    shapes = [{name: array.shape for name, array in feed.items()} for feed in workload.timed]
    return Config(
        model_name=name,
        platform=options.platform,
        backend=timings.settings.backend,
        device=options.device,
        precision=timings.settings.precision,
        threads=timings.settings.threads,
        no_fuse=timings.settings.no_fuse,
        no_optimize=timings.settings.no_optimize,
        batch_size=interface.size_in(workload.timed, BATCH),
        sequence_length=interface.size_in(workload.timed, LENGTH),
        input_shapes=list({tuple(shape.items()): shape for shape in shapes}.values()),
        inputs=workload.origin,
        num_timed_inputs=len(workload.timed),
        num_iterations=options.iterations,
        warmup_iterations=options.warmup,
        profiling_mode=options.mode,
    )


def _machine(options: Options) -> Machine:
    return Machine(
        device=options.device,
        processor=hardware.host().name,
        architecture=hardware.host().architecture,
        usable_cpus=hardware.usable_cpus(),
        system=f"{platform.system()} {platform.release()}",
        python_version=platform.python_version(),
        palmtop_version=version("palmtop"),
    )


def _advice(report: Report) -> list[str]:
    """Only what this run measured. No other setting was tried, so no gain is promised."""
    advice = []
    if report.peak_memory_mb is not None and not report.memory.within_budget:
        excess = math.ceil(report.peak_memory_mb - report.memory.budget_mb)
        advice.append(f"Peak memory must fall by {excess} MB to fit the {report.config.platform} budget.")
    if not report.startup.from_cache:
        advice.append(
            "The compiled model was not kept in the cache, so the start-up time and the memory include compiling. "
            "Check that the cache's folder can be written, or move it with PALMTOP_CACHE_DIR."
        )
    if report.agreement and not report.agreement.passes_gate:
        advice.append(
            f"Do not rely on {report.config.precision} for this model yet: "
            f"it did not pass the accuracy gate ({'; '.join(report.agreement.failures)})."
        )
    return advice


def _reasons_for_nulls(report: Report) -> dict[str, str]:
    memory, compiled = report.memory, report.startup.compile_ms is not None
    no_size = "the model has no such axis, or the inputs differ in it"
    no_reset = _NO_PEAK if report.peak_memory_mb is None else "this system cannot reset the peak after loading"
    figures = {
        "config.batch_size": (report.config.batch_size, no_size),
        "config.sequence_length": (report.config.sequence_length, no_size),
        "stdev_latency_ms": (report.stdev_latency_ms, "one run has no spread"),
        "peak_memory_mb": (report.peak_memory_mb, _NO_PEAK),
        "startup.compile_ms": (report.startup.compile_ms, _CACHED),
        "memory.compiling_peak_mb": (memory.compiling_peak_mb, _NO_PEAK if compiled else _CACHED),
        "memory.loading_peak_mb": (memory.loading_peak_mb, _NO_PEAK),
        "memory.running_peak_mb": (memory.running_peak_mb, no_reset),
        "memory.within_budget": (memory.within_budget, _NO_PEAK),
        "agreement": (report.agreement, "fp32 is the reference"),
        "choice": (report.choice, "only auto chooses"),
    }
    return {path: reason for path, (value, reason) in figures.items() if value is None}
