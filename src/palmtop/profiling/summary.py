"""Turn raw measurements into the report."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel

from palmtop.accuracy.agreement import Agreement
from palmtop.backends.roofline import HardwareLimits
from palmtop.inputs import Feed
from palmtop.inputs.sizes import BATCH, LENGTH, sizes_of
from palmtop.machines.sensors import Reading
from palmtop.options import ProfileOptions
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.modes.energy import SensorLog, account_for_energy
from palmtop.profiling.modes.layers import time_layers
from palmtop.profiling.modes.memory import CACHED, NO_PEAK, account_for_memory
from palmtop.profiling.modes.realtime import judge_pace
from palmtop.profiling.modes.stability import judge_stability
from palmtop.profiling.recommendations import recommendations
from palmtop.profiling.timings import Timings
from palmtop.records.profile import Advice, PrecisionChoice, ProfileConfig, Report, Startup


@dataclass
class Findings:
    """Everything that has been measured so far. A report can be made from it at any time after the first batch."""

    compiled: CompiledModel
    feeds: list[Feed]  # the largest first
    timings: Timings
    log: SensorLog
    uses_threads: bool
    limits: HardwareLimits | None = None
    agreement: Agreement | None = None
    advice: list[Advice] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)  # why a figure was not measured, by its path in the report
    interrupted: bool = False


def summarize(session: ProfilingSession, options: ProfileOptions, found: Findings) -> Report:
    compiled = found.compiled
    timings = found.timings
    gaps = dict(found.gaps)
    assert timings.loaded and timings.last
    settings = compiled.job.settings
    machine = session.executor.machine
    sizes = sizes_of(compiled.signature, found.feeds[0])
    layer_table = compiled.layer_table.at(sizes, settings.threads) if compiled.layer_table else None
    readings = [entry.reading for entry in found.log.busy] or [Reading()]
    spare_cpus = machine.usable_cpus - (settings.threads if found.uses_threads else 1)
    drift, warnings = judge_stability(timings, found.feeds, readings[0], readings[-1], spare_cpus, gaps)
    budget_mb = options.budget_mb(session.request.platform)
    memory, leaks = account_for_memory(timings, compiled, layer_table, budget_mb, gaps)
    latencies = 1000 * np.array(timings.seconds)
    median, p90, p95, p99 = np.percentile(latencies, (50, 90, 95, 99))
    report = Report(
        created_at=datetime.now(UTC),
        interrupted=found.interrupted,
        config=_config(session, options, found),
        measured_on=machine,
        backend_details=dict(timings.finished.details if timings.finished else compiled.details),
        avg_latency_ms=latencies.mean(),
        stdev_latency_ms=latencies.std(ddof=1) if len(latencies) > 1 else None,
        min_latency_ms=latencies.min(),
        median_latency_ms=median,
        p90_latency_ms=p90,
        p95_latency_ms=p95,
        p99_latency_ms=p99,
        max_latency_ms=latencies.max(),
        throughput_ops_per_sec=1000 / latencies.mean(),
        total_operations=len(latencies),
        peak_memory_mb=timings.peak_mb,
        cpu_usage_percent=timings.last.cpu_seconds and 100 * timings.last.cpu_seconds / timings.elapsed,
        startup=Startup(
            compile_ms=None if compiled.compile_seconds is None else 1000 * compiled.compile_seconds,
            from_cache=timings.loaded.from_cache,
            load_ms=1000 * timings.loaded.load,
            first_run_ms=1000 * timings.loaded.first_run,
            process_start_to_first_result_ms=1000 * timings.loaded.start_to_first_result,
        ),
        memory=memory,
        agreement=found.agreement,
        choice=PrecisionChoice(**compiled.choice._asdict()) if compiled.choice else None,
        drift=drift,
        warnings=warnings + leaks,
        layers=time_layers(timings, layer_table, found.limits, gaps),
        realtime=judge_pace(timings, options.pace) if options.pace else None,
        energy=account_for_energy(timings, found.log, gaps) if options.mode == "energy" else None,
        advice=found.advice,
        recommendations=[],
        not_measured={},
        latencies_ms=latencies.tolist(),
        starts_ms=[1000 * start for start in timings.starts],
    )
    reasons = _DEFAULT_GAP_REASONS | gaps | dict(session.executor.gaps)
    return report.model_copy(
        update={
            "recommendations": recommendations(report),
            "not_measured": {path: reason for path, reason in reasons.items() if _is_null(report, path)},
        }
    )


_NO_SIZE = "the model has no such axis, or the inputs differ in it"
_DEFAULT_GAP_REASONS = {
    "config.batch_size": _NO_SIZE,
    "config.sequence_length": _NO_SIZE,
    "stdev_latency_ms": "one run has no spread",
    "peak_memory_mb": NO_PEAK,
    "startup.compile_ms": CACHED,
    "agreement": "fp32 is the reference",
    "choice": "only auto chooses",
    "realtime": "--mode realtime measures it",
    "energy": "--mode energy measures it",
}


def _is_null(report: BaseModel, path: str) -> bool:
    """Whether the field at a dotted path is None. It is not if a record that would hold it is None itself."""
    name, _, rest = path.partition(".")
    value = getattr(report, name)
    if not rest:
        return value is None
    return value is not None and _is_null(value, rest)


def _config(session: ProfilingSession, options: ProfileOptions, found: Findings) -> ProfileConfig:
    settings = found.compiled.job.settings
    shapes = [{name: array.shape for name, array in feed.items()} for feed in found.feeds]
    return ProfileConfig(
        **settings.to_json(),
        uses_threads=found.uses_threads,
        model_name=session.name,
        platform=session.request.platform,
        device=session.executor.machine.device,
        batch_size=session.interface.size_in(found.feeds, BATCH),
        sequence_length=session.interface.size_in(found.feeds, LENGTH),
        input_shapes=list({tuple(shape.items()): shape for shape in shapes}.values()),
        inputs=session.workload.origin,
        num_timed_inputs=len(found.feeds),
        num_iterations=options.iterations,
        warmup_iterations=options.warmup,
        profiling_mode=options.mode,
    )
