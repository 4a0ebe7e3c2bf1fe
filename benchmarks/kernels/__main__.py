"""Times each case in every engine, in interleaved rounds. Exits with 1 if a peer beats palmtop at any."""

import argparse
import random
import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.kernels.engines import ENGINES
from benchmarks.process import Worker
from palmtop.errors import PalmtopError
from palmtop.profiling.bench.cases import Case, select_cases


class KernelWorker(Worker):
    module = "benchmarks.kernels.worker"


def time_case(case: Case, workers: dict[str, Worker], rounds: int) -> dict[str, float]:
    """Each engine's median seconds."""
    samples: dict[str, list[float]] = {name: [] for name, worker in workers.items() if worker.call("load", case)}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(samples), len(samples)):
            samples[name] += workers[name].call("turn")
    return {name: median(seconds) for name, seconds in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("cases", nargs="*", help="groups, ops or cases, as for `palmtop bench` (default: all)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="+", choices=list(ENGINES)[1:], default=list(ENGINES)[1:])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    try:
        cases = select_cases(arguments.cases)
    except PalmtopError as error:
        parser.error(str(error))
    engines, leads = ["palmtop", *arguments.peers], []
    print(f"| case | threads | {' | '.join(f'{name} ms' for name in engines)} | lead |")
    print(f"| --- |{' ---: |' * (len(engines) + 2)}")
    for threads in arguments.threads:
        with ExitStack() as stack:
            workers = {
                # NumPy's threads are its BLAS's. Elsewhere they would only spin after checking a result.
                name: stack.enter_context(
                    KernelWorker((name, threads), OPENBLAS_NUM_THREADS=str(threads if name == "numpy" else 1))
                )
                for name in engines
            }
            for case in cases:
                times = time_case(case, workers, arguments.rounds)
                cells = " | ".join(f"{1e3 * times[name]:.3f}" if name in times else "" for name in engines)
                ours = times.pop("palmtop")
                leads += [min(times.values()) / ours] if times else []
                print(f"| {case.name} | {threads} | {cells} | {f'{leads[-1]:.2f}x' if times else ''} |", flush=True)
    return int(any(lead < 1 for lead in leads))


if __name__ == "__main__":
    sys.exit(main())
