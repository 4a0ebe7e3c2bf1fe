"""Runs the cases of `bench`: checks each result, times it, and compares it with the device's limits."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from statistics import median
from typing import NamedTuple

from palmtop.backends.roofline import HardwareLimits
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.errors import DeviceError, SettingsError, UnsupportedError, cut_short
from palmtop.graph.dims import fixed
from palmtop.machines.process import Progress
from palmtop.profiling.bench.bounds import Demand, LimitProbe, open_limit_probe
from palmtop.profiling.bench.cases import Case
from palmtop.profiling.bench.problems import RESULT, TOLERANCES, Problem, graph_of
from palmtop.profiling.bench.runners import GraphRunner, open_runner
from palmtop.profiling.executors.executor import Executor
from palmtop.records.bench import Bench, BenchConfig, CaseResult, CaseTiming, DeviceLimits, LevelLimit

CASE_SECONDS = 0.2
"""How long to time each case for, unless the user gives the number of runs."""
MAX_CASE_RUNS = 500


class _FinishedCase(NamedTuple):
    result: CaseResult
    details: Mapping[str, str] | None  # what the backend reported about the build, or None if the case never ran


def run_bench(executor: Executor, settings: Settings, cases: list[Case], runs: int | None, progress: Progress) -> Bench:
    if settings.precision == "auto":
        raise SettingsError(f"bench times one precision at a time. Use one of: {', '.join(TOLERANCES)}.")
    if settings.backend == "auto":
        raise SettingsError("bench times one backend at a time. Name one of those that `palmtop devices` lists.")
    results: list[CaseResult] = []
    details: list[Mapping[str, str]] = []
    notes: list[str] = []
    limits = None
    probe = None
    stop = None
    try:
        with ExitStack() as stack:
            progress("Measuring the limits")
            try:
                limits = executor.limits(settings)
            except UnsupportedError as unsupported:
                notes.append(f"No limit was measured. {unsupported}")
            if limits and limits.probe_plan and cases:
                probe = stack.enter_context(open_limit_probe(executor, limits, map(Problem, cases), settings.precision))
            for number, case in enumerate(cases, 1):
                progress(f"Timing {case.name} ({number} of {len(cases)})")
                finished = _run_case(executor, settings, Problem(case), probe, runs)
                results.append(finished.result)
                if finished.details is not None:
                    details.append(finished.details)
    except (KeyboardInterrupt, DeviceError) as cause:
        if not limits and not results:
            raise
        stop = cause
    record = Bench(
        created_at=datetime.now(UTC),
        interrupted=stop is not None,
        config=BenchConfig(**settings._asdict(), option=dict(settings.options), num_iterations=runs),
        measured_on=executor.machine,
        details=_common_details(details),
        limits=_device_limits(limits) if limits else None,
        cases=results,
        notes=notes,
    )
    if stop:
        raise cut_short(stop, record)
    return record


def _common_details(details: list[Mapping[str, str]]) -> dict[str, str]:
    """Return the backend's details that every case reported, with the values of the first case."""
    if not details:
        return {}
    return {name: text for name, text in details[0].items() if all(name in other for other in details)}


def _run_case(
    executor: Executor, settings: Settings, problem: Problem, probe: LimitProbe | None, runs: int | None
) -> _FinishedCase:
    """Check the case's result against the reference, and time the case if it is right."""
    case = problem.case
    precision = settings.precision
    result = partial(CaseResult, name=case.name, group=case.group, precision=precision)
    details = None
    try:
        with open_runner(executor, Job(partial(graph_of, case), settings)) as runner:
            deviation = problem.error(runner.outputs(problem.inputs)[RESULT])
            details = runner.details
            if math.isinf(deviation):
                reason = "The result has a NaN, an infinity or the wrong shape."
                return _FinishedCase(result(outcome="wrong", reason=reason), details)
            allowed = TOLERANCES[precision]
            if deviation > allowed:
                reason = f"An element is off by {deviation:.2g} of the typical result, and only {allowed} is allowed."
                return _FinishedCase(result(outcome="wrong", error=deviation, reason=reason), details)
            timing = _time(runner, problem, precision, probe, runs)
            return _FinishedCase(result(outcome="right", error=deviation, figures=timing), details)
    except UnsupportedError as unsupported:
        # A lower precision applies to layers with weights. If the backend refuses it for any other op, that op is
        # timed in fp32, which is how it would run inside a model of the lower precision.
        if precision != "fp32" and case.op not in ("linear", "conv2d"):
            return _run_case(executor, settings._replace(precision="fp32"), problem, probe, runs)
        return _FinishedCase(result(outcome="unsupported", reason=str(unsupported)), details)


def _time(
    runner: GraphRunner, problem: Problem, precision: str, probe: LimitProbe | None, runs: int | None
) -> CaseTiming:
    """Time the case in rounds, and measure its limit again after each round."""
    if runs is None:
        (seconds,) = runner.time_runs(problem.inputs, 1)
        runs = max(min(round(CASE_SECONDS / seconds), MAX_CASE_RUNS), runner.rounds)
    demand, is_counted_by_backend = _demand(runner, problem, precision)
    bound = probe.bound(demand) if probe else None
    rounds = min(runner.rounds, runs)
    times: list[float] = []
    peak_rates = []  # the limit as measured after each round, in operations or bytes per second
    shares_of_peak = []  # the rate that the case reached in each round, as a fraction of that limit
    for number in range(rounds):
        round_runs = (runs + number) // rounds  # these differ by at most one, and add up to `runs`
        sample = runner.time_runs(problem.inputs, round_runs)
        times += sample
        if probe and bound:
            peak_rates.append(probe.rate(bound))
            shares_of_peak.append(bound.amount / median(sample) / peak_rates[-1])
    latency = median(times)
    moved = demand.read + demand.written
    return CaseTiming(
        latency_ms=1e3 * latency,
        gops=problem.operations / latency / 1e9,
        gbps=moved / latency / 1e9,
        operations=problem.operations,
        operations_done=demand.operations if is_counted_by_backend else None,
        bytes_moved=moved,
        bound=bound.kind if bound else None,
        limit=median(peak_rates) / 1e9 if peak_rates else None,
        share_of_limit=median(shares_of_peak) if shares_of_peak else None,
        latencies_ms=[1e3 * seconds for seconds in times],
    )


def _demand(runner: GraphRunner, problem: Problem, precision: str) -> tuple[Demand, bool]:
    """Return the case's demand, and whether its operation count came from the backend's layer table."""
    traffic = problem.traffic(precision)
    if not problem.is_product:  # Only a matmul or convolution is compared with the arithmetic limit.
        return Demand(precision, 0, *traffic), False
    if not runner.layer_table or not runner.layer_table.layers:
        return Demand(precision, problem.operations, *traffic), False
    product = max(runner.layer_table.layers, key=lambda layer: fixed(layer.operations))
    # A kernel that does fewer operations than the problem has, as Winograd does, is credited with only those, or it
    # could seem to beat the limit. A layer that counts more gets no credit for the extra ones.
    operations = min(fixed(product.operations), problem.operations)
    return Demand(product.arithmetic, operations, *traffic), True


def _device_limits(limits: HardwareLimits) -> DeviceLimits:
    return DeviceLimits(
        arithmetic_gops={precision: rate / 1e9 for precision, rate in limits.operations.items()},
        bandwidth=[
            LevelLimit(
                name=level.name,
                working_set_bytes=level.working_set,
                read_gbps=level.read / 1e9,
                read_write_gbps=level.mixed / 1e9,
            )
            for level in limits.bandwidths
        ],
    )
