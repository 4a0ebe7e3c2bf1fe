"""Runs the cases of `bench`: checks each result, times it, and compares it with the device's limits."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from statistics import median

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
            except UnsupportedError as error:
                notes.append(f"No limit was measured. {error}")
            if limits and limits.probe_plan and cases:
                probe = stack.enter_context(open_limit_probe(executor, limits, map(Problem, cases), settings.precision))
            for number, case in enumerate(cases, 1):
                progress(f"Timing {case.name} ({number} of {len(cases)})")
                results.append(_run_case(executor, settings, Problem(case), probe, runs, details))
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
    executor: Executor,
    settings: Settings,
    problem: Problem,
    probe: LimitProbe | None,
    runs: int | None,
    details: list[Mapping[str, str]],
) -> CaseResult:
    case = problem.case
    precision = settings.precision
    result = partial(CaseResult, name=case.name, group=case.group, precision=precision)
    try:
        with open_runner(executor, Job(partial(graph_of, case), settings)) as runner:
            error = problem.error(runner.outputs(problem.inputs)[RESULT])
            details.append(runner.details)
            if math.isinf(error):
                return result(outcome="wrong", reason="The result has a NaN, an infinity or the wrong shape.")
            allowed = TOLERANCES[precision]
            if error > allowed:
                reason = f"An element is off by {error:.2g} of the typical result, and only {allowed} is allowed."
                return result(outcome="wrong", error=error, reason=reason)
            return result(outcome="right", error=error, figures=_time(runner, problem, precision, probe, runs))
    except UnsupportedError as unsupported:
        # In a model of a lower precision, an op with no such kernel would run in fp32.
        if precision != "fp32" and case.op not in ("linear", "conv2d"):
            return _run_case(executor, settings._replace(precision="fp32"), problem, probe, runs, details)
        return result(outcome="unsupported", reason=str(unsupported))


def _time(
    runner: GraphRunner, problem: Problem, precision: str, probe: LimitProbe | None, runs: int | None
) -> CaseTiming:
    """Time the case in rounds, and measure its limit again after each round."""
    if runs is None:
        (seconds,) = runner.time_runs(problem.inputs, 1)
        runs = max(min(round(CASE_SECONDS / seconds), MAX_CASE_RUNS), runner.rounds)
    demand, is_reported = _demand(runner, problem, precision)
    bound = probe.bound(demand) if probe else None
    rounds = min(runner.rounds, runs)
    times: list[float] = []
    rates = []
    shares = []
    for number in range(rounds):
        sample = runner.time_runs(problem.inputs, (runs + number) // rounds)
        times += sample
        if probe and bound:
            rates.append(probe.rate(bound))
            shares.append(bound.amount / median(sample) / rates[-1])
    latency = median(times)
    moved = demand.read + demand.written
    return CaseTiming(
        latency_ms=1e3 * latency,
        gops=problem.operations / latency / 1e9,
        gbps=moved / latency / 1e9,
        operations=problem.operations,
        operations_done=demand.operations if is_reported else None,
        bytes_moved=moved,
        bound=bound.kind if bound else None,
        limit=median(rates) / 1e9 if rates else None,
        share_of_limit=median(shares) if shares else None,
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
    return Demand(product.arithmetic, min(fixed(product.operations), problem.operations), *traffic), True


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
