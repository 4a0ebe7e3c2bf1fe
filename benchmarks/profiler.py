"""Checks the profiler's figures against outside ones: `python -m benchmarks.profiler [CHECK ...]`."""

import argparse
import statistics
import subprocess
import sys
import time
from functools import partial

import palmtop

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# What a user's program would be. The kernel's own figure is read from outside it, while it waits at its end.
PLAIN_PROGRAM = """
import sys, time, numpy, palmtop
model = palmtop.compile(sys.argv[1], threads=int(sys.argv[2]))
feed = {"input_ids": numpy.arange(2000, 2128)[None]}
for runs in (10, 100):
    start = time.perf_counter()
    for _ in range(runs):
        model.run(feed)
print(10 * (time.perf_counter() - start), flush=True)
input()
"""


def figures(model: str, threads: int, pairs: int = 5) -> None:
    """The report's latency and peak memory over those of a program that only runs the model, in turns."""
    latencies, peaks = [], []
    for _ in range(pairs):
        report = palmtop.profile(model, threads=threads, advice_seconds=0)
        command = [sys.executable, "-c", PLAIN_PROGRAM, model, str(threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
            latencies.append(report.avg_latency_ms / float(program.stdout.readline()))
            with open(f"/proc/{program.pid}/status") as status:  # noqa: PTH123
                kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            peaks.append(report.peak_memory_mb * 1024 / kib)
            program.communicate("\n")
    for name, ratios in (("latency", latencies), ("peak memory", peaks)):
        print(f"{name}: {statistics.median(ratios):.3f} of the outside figure ({min(ratios):.3f} to {max(ratios):.3f})")


def advice(model: str, threads: int) -> None:
    """How long the default profile takes with a warm cache, and what following its first advice gives."""
    palmtop.profile(model, threads=threads)
    start = time.perf_counter()
    report = palmtop.profile(model, threads=threads)
    print(f"profile, advice included: {time.perf_counter() - start:.1f} s\n{report.recommendations[0]}")
    best, (flag, value) = report.advice[0], report.advice[0].flags.removeprefix("--").split()
    followed = palmtop.profile(
        model, **{"threads": threads, flag: int(value) if value.isdecimal() else value}, advice_seconds=0
    )
    low, high = best.speedup_interval
    got = report.avg_latency_ms / followed.avg_latency_ms
    print(f"stated {best.speedup:.2f}x ({low:.2f} to {high:.2f}), got {got:.2f}x")


def with_itself(model: str, threads: int, saved: bool) -> None:
    def side() -> palmtop.Report | dict[str, object]:
        setting = {"model": model, "threads": threads}
        return palmtop.profile(**setting, mode="memory", advice_seconds=0) if saved else setting

    results = [palmtop.compare(side(), side(), duration=10) for _ in range(20)]
    winners, ratios = sum(result.verdict != "cannot tell" for result in results), [result.ratio for result in results]
    print(f"{winners} winners in 20 comparisons of {results[0].method}; ratios {min(ratios):.3f} to {max(ratios):.3f}")


def slowdown(model: str, threads: int) -> None:
    """A tenth more rows is a tenth more work."""
    result = palmtop.compare({"batch_size": 10}, {"batch_size": 11}, model=model, threads=threads, seq_length=32)
    rounds, (low, high) = len(result.first.latencies_ms), result.interval
    print(f"{result.verdict}: {result.ratio:.3f} ({low:.3f} to {high:.3f}) in {rounds} rounds")


CHECKS = {
    "figures": figures,
    "advice": advice,
    "itself": partial(with_itself, saved=False),
    "itself-saved": partial(with_itself, saved=True),
    "slowdown": slowdown,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}; all by default")
    parser.add_argument("-m", "--model", default=MODEL, help="a text encoder")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for check in arguments.checks or CHECKS:
        CHECKS[check](arguments.model, arguments.threads)
