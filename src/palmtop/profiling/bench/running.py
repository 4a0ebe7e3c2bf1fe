"""Check each case, time it, and hold it to the device's limits."""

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
from palmtop.profiling.bench.cases import Case
from palmtop.profiling.bench.judge import Demand, Judge, open_judge
from palmtop.profiling.bench.problems import RESULT, TOLERANCES, Problem, graph_of
from palmtop.profiling.bench.sessions import Session, open_session
from palmtop.profiling.executors.executor import Executor
from palmtop.records.bench import Bench, BenchConfig, CaseResult, CaseTiming, DeviceLimits, LevelLimit

CASE_SECONDS = 0.2
"""Of timed runs, unless their number is given."""
MAX_CASE_RUNS = 500


def run_bench(executor: Executor, settings: Settings, cases: list[Case], runs: int | None, progress: Progress) -> Bench:
    if settings.precision == "auto":
        raise SettingsError(f"bench times one precision at a time. Use one of: {', '.join(TOLERANCES)}.")
    if settings.backend == "auto":
        raise SettingsError("bench times one backend at a time. Name one of those that `palmtop devices` lists.")
    results: list[CaseResult] = []
    details: list[Mapping[str, str]] = []
    limits, judge, notes, stop = None, None, [], None
    try:
        with ExitStack() as stack:
            progress("Measuring the limits")
            try:
                limits = executor.limits(settings)
            except UnsupportedError as error:
                notes.append(f"No limit was measured. {error}")
            if limits and limits.probe_plan and cases:
                judge = stack.enter_context(open_judge(executor, limits, map(Problem, cases), settings.precision))
            for number, case in enumerate(cases, 1):
                progress(f"Timing {case.name} ({number} of {len(cases)})")
                results.append(_run_case(executor, settings, Problem(case), judge, runs, details))
    except (KeyboardInterrupt, DeviceError) as cause:
        if not limits and not results:
            raise
        stop = cause
    record = Bench(
        created_at=datetime.now(UTC),
        interrupted=stop is not None,
        config=BenchConfig(**settings._asdict(), option=dict(settings.options), num_iterations=runs),
        measured_on=executor.machine,
        details={name: text for each in details[:1] for name, text in each.items() if all(name in x for x in details)},
        limits=_device_limits(limits) if limits else None,
        cases=results,
        notes=notes,
    )
    if stop:
        raise cut_short(stop, record)
    return record


def _run_case(
    executor: Executor,
    settings: Settings,
    problem: Problem,
    judge: Judge | None,
    runs: int | None,
    details: list[Mapping[str, str]],
) -> CaseResult:
    case, precision = problem.case, settings.precision
    result = partial(CaseResult, name=case.name, group=case.group, precision=precision)
    try:
        with open_session(executor, Job(partial(graph_of, case), settings)) as session:
            error = problem.error(session.outputs(problem.inputs)[RESULT])
            details.append(session.details)
            if math.isinf(error):
                return result(outcome="wrong", reason="The result has a NaN, an infinity or the wrong shape.")
            if error > (allowed := TOLERANCES[precision]):
                reason = f"An element is off by {error:.2g} of the typical result, where {allowed} passes."
                return result(outcome="wrong", error=error, reason=reason)
            return result(outcome="right", error=error, figures=_time(session, problem, precision, judge, runs))
    except UnsupportedError as refusal:
        if precision != "fp32" and case.op not in ("linear", "conv2d"):  # as it would run in a model of this precision
            return _run_case(executor, settings._replace(precision="fp32"), problem, judge, runs, details)
        return result(outcome="unsupported", reason=str(refusal))


def _time(session: Session, problem: Problem, precision: str, judge: Judge | None, runs: int | None) -> CaseTiming:
    if runs is None:
        (seconds,) = session.turn(problem.inputs, 1)
        runs = max(min(round(CASE_SECONDS / seconds), MAX_CASE_RUNS), session.rounds)
    demand, is_told = _demand(session, problem, precision)
    bound, rounds = judge.bound(demand) if judge else None, min(session.rounds, runs)
    turns, rates, shares = [], [], []
    for number in range(rounds):
        turns.append(session.turn(problem.inputs, (runs + number) // rounds))
        if judge and bound:
            rates.append(judge.rate(bound))
            shares.append(bound.amount / median(turns[-1]) / rates[-1])
    samples = [seconds for turn in turns for seconds in turn]
    latency, moved = median(samples), demand.read + demand.written
    return CaseTiming(
        latency_ms=1e3 * latency,
        gops=problem.operations / latency / 1e9,
        gbps=moved / latency / 1e9,
        operations=problem.operations,
        operations_done=demand.operations if is_told else None,
        bytes_moved=moved,
        bound=bound.kind if bound else None,
        limit=median(rates) / 1e9 if rates else None,
        share_of_limit=median(shares) if shares else None,
        latencies_ms=[1e3 * seconds for seconds in samples],
    )


def _demand(session: Session, problem: Problem, precision: str) -> tuple[Demand, bool]:
    """With whether the backend told how many operations it does. Only a product is held to the arithmetic limit."""
    traffic = problem.traffic(precision)
    if not problem.is_product or not session.layer_table or not session.layer_table.layers:
        return Demand(precision, problem.operations * problem.is_product, *traffic), False
    product = max(session.layer_table.layers, key=lambda layer: fixed(layer.operations))
    return Demand(product.arithmetic, min(fixed(product.operations), problem.operations), *traffic), True


def _device_limits(limits: HardwareLimits) -> DeviceLimits:
    return DeviceLimits(
        arithmetic_gops={precision: rate / 1e9 for precision, rate in limits.operations.items()},
        bandwidth=[
            LevelLimit(
                name=x.name, working_set_bytes=x.working_set, read_gbps=x.read / 1e9, read_write_gbps=x.mixed / 1e9
            )
            for x in limits.bandwidths
        ],
    )
