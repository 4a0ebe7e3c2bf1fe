"""Time the settings of one case in interleaved rounds, so that a change in the machine's speed reaches them all."""

import random
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median
from time import perf_counter
from typing import Any

import psutil

from benchmarks.cases import AnyCase, job_for
from benchmarks.engine import Job
from benchmarks.process import Worker
from benchmarks.results import CONTESTS, CaseResult, Row, Timing
from palmtop.backends.cpu.peak import arithmetic_limits
from palmtop.hardware import usable_cpus

DROP_FACTOR = 1.5


def start_warm(job: Job) -> Worker:
    """A worker that found its engine's cache filled, so that compiling counts toward neither time nor memory."""
    worker = Worker(job)
    if worker.ready.filled_cache:
        worker.close()
        return Worker(job)
    return worker


def floor_seconds(case: AnyCase, limits: Mapping[str, float], products: str, attention: str) -> float:
    """The time that one core needs for the matrix products alone. A type with no instructions runs as fp32.

    `auto` may choose any type, so its floor is that of the fastest.
    """
    products = max(limits, key=limits.__getitem__) if products == "auto" else products
    work = ((case.linear_operations, products), (case.attention_operations, attention))
    return sum(operations / limits.get(kind, limits["fp32"]) for operations, kind in work)


def time_rounds(
    result: CaseResult,
    threads: int,
    rounds: int,
    drop_slow: bool,
    open_worker: Callable[[Job], Any] = start_warm,
    measure_limits: Callable[[], Mapping[str, float]] = arithmetic_limits,
) -> None:
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}

        def start(row: Row, job: Job) -> None:
            with row.attempt():
                workers[row.setting.name] = stack.enter_context(open_worker(job))
                row.timings[threads] = Timing()

        rows = [row for row in result.rows if row.runs]
        with ThreadPoolExecutor(usable_cpus()) as pool:
            list(pool.map(start, rows, [job_for(result.case, row.setting, row.source, threads) for row in rows]))

        order, limits = random.Random(0), []
        began, others_before = perf_counter(), others_cpu_seconds()
        for number in range(rounds):
            limits.append(measure_limits())  # in every round, since the clock changes by a tenth within minutes
            rows = [row for row in rows if row.runs and not row.timings[threads].dropped]
            for row in order.sample(rows, len(rows)):
                worker, timing = workers[row.setting.name], row.timings[threads]
                with row.attempt():
                    timing.rounds.append(worker.call("turn"))
                    timing.peak_bytes = worker.call("peak_bytes")
            if drop_slow and number == 0:
                for row in hopeless(rows, threads):
                    row.timings[threads].dropped = True
        result.other_load[threads] = (others_cpu_seconds() - others_before) / (perf_counter() - began)

        typical = result.limits[threads] = {kind: median(each[kind] for each in limits) for kind in limits[0]}
        for row in (row for row in result.rows if row.runs):
            attention = workers[row.setting.name].ready.attention
            row.timings[threads].floor = floor_seconds(result.case, typical, row.setting.precision, attention) / threads


def others_cpu_seconds() -> float:
    """The machine's busy time, less that of the benchmark and its workers. Only differences mean anything."""
    machine, benchmark = psutil.cpu_times(), psutil.Process()
    ours = [process.cpu_times() for process in (benchmark, *benchmark.children(recursive=True))]
    busy = machine.user + machine.nice + machine.system + machine.steal
    return float(busy - sum(times.user + times.system for times in ours))


def hopeless(rows: list[Row], threads: int) -> list[Row]:
    """The peers whose best run is far behind the leading peer's typical one, in every contest that admits them."""
    peers = [row for row in rows if row.runs and row.setting.is_peer]

    def could_win(row: Row, rivals: list[Row]) -> bool:
        leader = min(rival.timings[threads].latency for rival in rivals)
        return min(row.timings[threads].rounds[0]) <= DROP_FACTOR * leader

    fields = [[row for row in peers if contest.admits_peer(row)] for contest in CONTESTS]
    return [row for row in peers if not any(could_win(row, field) for field in fields if row in field)]


def time_startups(result: CaseResult, starts: int) -> None:
    """One process at a time, with warm files. palmtop also starts once with an empty cache."""
    jobs = [(row, job_for(result.case, row.setting, row.source, max(result.threads))) for row in result.rows]
    for _ in range(starts):
        for row, job in jobs:
            if row.runs:
                with row.attempt(), start_warm(job) as worker:
                    row.startups.append(worker.startup)
    for row, job in jobs:
        if row.runs and not row.setting.is_peer:
            with row.attempt(), tempfile.TemporaryDirectory() as empty, Worker(job, PALMTOP_CACHE_DIR=empty) as worker:
                row.first_compilation = worker.startup
