"""Time and memory at ten times the nodes, the batch and the iterations. Each is measured once, in a new process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import onnx

from benchmarks.interfaces import graphs, subjects
from benchmarks.interfaces.turns import Bench
from benchmarks.process import Worker
from benchmarks.timing import start_warm

# A child's peak starts at its parent's, so it is asked of a parent that is small.
_PEAK_OF_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


class Growth(NamedTuple):
    what: str
    sizes: tuple[int, int]
    small: Cost
    large: Cost


def of_nodes(bench: Bench) -> Iterator[Growth]:
    def compile_(make: Callable[[int], onnx.ModelProto], nodes: int) -> Cost:
        job = subjects.made_up(bench.cache, make, nodes).job(subjects.OWN, bench.threads)
        with TemporaryDirectory() as empty, Worker(job, PALMTOP_CACHE_DIR=empty) as worker:
            return Cost(worker.startup, worker.call("peak_bytes"))

    for make in (graphs.deep, graphs.wide):
        yield from _growth(bench, f"Nodes compiled, {make.__name__}", partial(compile_, make), 500, 5000, 50_000)
    yield from _growth(bench, "Nodes compiled, varied", partial(compile_, graphs.varied), 50, 500)


def of_runs(bench: Bench) -> Iterator[Growth]:
    def run(batch: int) -> Cost:
        with start_warm(subjects.minilm(bench.cache, batch, 32).job(subjects.OWN, bench.threads)) as worker:
            return Cost(median(worker.call("turn")), worker.call("peak_bytes"))

    def profile(iterations: int) -> Cost:
        model, start = subjects.made_up(bench.cache, graphs.trivial).path, perf_counter()
        command = sys.executable, "-m", "palmtop", "profile", "-m", model, "-i", str(iterations), "--no-advice", "-o-"
        peak_bytes = int(subprocess.check_output([sys.executable, "-c", _PEAK_OF_COMMAND, *command]))
        return Cost(perf_counter() - start, peak_bytes)

    yield from _growth(bench, "Rows of 32 tokens in a run of MiniLM", run, 3, 30, 300)
    profile(1)  # fills the cache
    yield from _growth(bench, "Iterations of profile, one Relu", profile, 10_000, 100_000, 1_000_000)


def _growth(bench: Bench, what: str, measure: Callable[[int], Cost], *sizes: int) -> Iterator[Growth]:
    bench.cache.progress(f"measuring: {what}")
    costs = dict(zip(sizes, map(measure, sizes), strict=True))
    return (Growth(what, pair, costs[pair[0]], costs[pair[1]]) for pair in pairwise(sizes))
