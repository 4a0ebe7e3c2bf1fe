"""Long and rough use of a tiny model: `python -m benchmarks.endurance`. Exits with 1 if anything grows or breaks."""

import gc
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import onnx
import psutil

import palmtop
from palmtop import hardware

WIDTH = 32
MAX_GROWTH_MB = 8
"""Allocators take memory in steps, so a level process still moves by a little."""
MAX_CROWDED_SLOWDOWN = 2

_KILLED_AT_RENAME = """
import os, signal, sys
from palmtop.cli import main

def die_before_renaming(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(target):
        os.kill(os.getpid(), signal.SIGKILL)

target = sys.argv.pop(1)
sys.addaudithook(die_before_renaming)
main()
"""


class Usage(NamedTuple):
    megabytes: float
    threads: int
    files: int
    mappings: int

    @staticmethod
    def now() -> "Usage":
        gc.collect()
        own = psutil.Process()
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        return Usage(own.memory_info().rss / 2**20, own.num_threads(), own.num_fds(), mappings)


def make_model(width: int = WIDTH) -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> tiny (float[batch, {width}] x) => (y)'
        "{ m = MatMul(x, w) t = Tanh(m) n = MatMul(t, w) y = Softmax(n) }"
    )
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def stays_level(title: str, step: Callable[[int], object], count: int) -> bool:
    """From the end of the first tenth, which fills the caches, to the end."""
    start = time.perf_counter()
    for number in range(count):
        if number == count // 10:
            before = Usage.now()
        step(number)
    grown = Usage(*(new - old for new, old in zip(Usage.now(), before, strict=True)))
    print(
        f"{title}: {time.perf_counter() - start:.1f} s, {grown.megabytes:+.1f} MB, {grown.threads:+} threads, "
        f"{grown.files:+} open files, {grown.mappings:+} mappings"
    )
    return grown.megabytes < MAX_GROWTH_MB and grown.threads <= 0 and grown.files <= 0 and grown.mappings < 20


def endures_use(path: Path, runs: int, cycles: int) -> list[bool]:
    feeds = [{"x": np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)} for rows in range(1, 9)]
    with palmtop.compile(path, threads=2) as shared:
        answers = [shared.run(feed)["y"] for feed in feeds]

        def run(number: int, model: palmtop.Model = shared) -> None:
            if not np.array_equal(model.run(feeds[number % 8])["y"], answers[number % 8]):
                raise click.ClickException(f"Run {number} gave another answer.")

        def cycle(source: Path | onnx.ModelProto, number: int) -> None:
            with palmtop.compile(source, threads=2) as model:
                run(number, model)

        def from_eight_threads(_: int) -> None:
            list(callers.map(lambda caller: [run(caller) for _ in range(runs // 800)], range(8)))

        proto = make_model()
        with ThreadPoolExecutor(8) as callers:
            return [
                stays_level(f"{runs:,} runs in 8 shapes", run, runs),
                stays_level(f"{runs:,} runs from 8 threads", from_eight_threads, 100),
                stays_level(f"{cycles} cycles from the cache", lambda number: cycle(path, number), cycles),
                stays_level(f"{cycles} cycles that compile", lambda number: cycle(proto, number), cycles),
            ]


def bears_a_crowd() -> bool:
    """Times a run of about a millisecond, with a thread for each core and with several. The settings take turns."""
    cores, model, feed = hardware.usable_cpus(), make_model(512), {"x": np.ones((256, 512), np.float32)}
    seconds: dict[int, list[float]] = {min(factor * cores, 256): [] for factor in (1, 2, 8)}
    for threads in [*seconds] * 5:
        with palmtop.compile(model, threads=threads) as compiled:
            seconds[threads].append(timeit.timeit(partial(compiled.run, feed), number=100))
    usual = statistics.median(next(iter(seconds.values())))
    slowdowns = {threads: statistics.median(times) / usual for threads, times in seconds.items()}
    print(f"Time on {cores} cores:", ", ".join(f"{ratio:.2f}x with {n} threads" for n, ratio in slowdowns.items()))
    return max(slowdowns.values()) < MAX_CROWDED_SLOWDOWN


def survives_kill(home: Path, target: str, *arguments: str) -> bool:
    """Kills a command as it is about to put `target` in place. The next one must succeed, and clear up."""
    killed = subprocess.run([sys.executable, "-c", _KILLED_AT_RENAME, target, *arguments], capture_output=True)
    again = subprocess.run([sys.executable, "-m", "palmtop", *arguments], capture_output=True, text=True)
    litter = list(home.rglob(".palmtop-*"))
    print(f"{arguments[0]} killed before {target}: status {killed.returncode}, then {again.returncode}, left {litter}")
    if again.returncode:
        print(again.stderr)
    return (killed.returncode, again.returncode, litter) == (-signal.SIGKILL, 0, [])


@click.command()
@click.option("--runs", default=100_000, type=click.IntRange(800))
@click.option("--cycles", default=200, type=click.IntRange(10))
def main(runs: int, cycles: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        os.environ.update(PALMTOP_CACHE_DIR=str(home / "cache"), TMPDIR=folder)
        onnx.save(make_model(), home / "model.onnx")
        passed = [bears_a_crowd(), *endures_use(home / "model.onnx", runs, cycles)]
        model, export = ("-m", str(home / "model.onnx")), ("--target", "onnx", "-o", str(home / "export"))
        timing = ("--mode", "memory", "--no-advice", "-o", str(home / "report.json"))
        passed += [
            survives_kill(home, "report.json", "profile", *model, *timing),
            survives_kill(
                home, "tuned.json", "tune", *model, "-b", "cpu", "--threads", "1", "-o", f"{home}/tuned.json"
            ),
            survives_kill(home, "export", "export", *model, *export),
            survives_kill(home, ".onnx", "export", *model, *export),
        ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
