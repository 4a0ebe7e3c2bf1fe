"""Compare an export for linux-x64 with the same model compiled in this process, and weigh its Android library.

The two take turns, so that a busy machine slows both. Each figure is the median of all its runs.
"""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import palmtop
from palmtop.backends import Settings
from palmtop.backends.events import Batch, Job
from palmtop.exporting.local import stream_here
from palmtop.exporting.platforms import PLATFORMS
from palmtop.profiling.stations import Subject
from palmtop.profiling.stations.linking import link_subject

TOKENS = 128


def latencies(name: str, settings: Settings, rounds: int, job: Job) -> tuple[float, float]:
    """Seconds in this process and in the export."""
    feed = {"input_ids": np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))}
    compiled, exported = [], []
    with (
        TemporaryDirectory() as folder,
        palmtop.compile(name, precision=settings.precision, threads=settings.threads) as model,
    ):
        linked = link_subject(Subject(name, settings), None, PLATFORMS["linux-x64"], Path(folder), lambda stage: None)
        for _ in range(rounds):
            for run in range(-job.warmup, job.iterations):
                start = time.perf_counter()
                model.run(feed)
                compiled += [time.perf_counter() - start] * (run >= 0)
            events = stream_here(linked.library, [feed], job, threads=settings.threads)
            exported += [seconds for event in events if isinstance(event, Batch) for seconds in event.seconds]
    return statistics.median(compiled), statistics.median(exported)


def android_bytes(name: str, precision: str) -> int:
    with TemporaryDirectory() as folder:
        export = palmtop.export(name, target="android", output=folder, precision=precision, no_check=True)
    return next(size for file, size in export.file_bytes.items() if file.endswith(".so"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["bert-base", "sentence-transformers/all-MiniLM-L6-v2"])
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", action="store_true", help="weigh the Android libraries instead")
    options = parser.parse_args()
    for name in options.models:
        for precision in options.precisions:
            if options.sizes:
                print(f"{name} {precision}: {android_bytes(name, precision) / 1024:.0f} KB")
                continue
            for threads in options.threads:
                settings, job = Settings(precision=precision, threads=threads), Job(warmup=2, iterations=6)
                compiled, exported = latencies(name, settings, options.rounds, job)
                print(
                    f"{name} {precision}, {threads} threads: {compiled * 1e3:.2f} ms in Python, "
                    f"{exported * 1e3:.2f} ms exported ({exported / compiled:.3f} of the time)"
                )


if __name__ == "__main__":
    main()
