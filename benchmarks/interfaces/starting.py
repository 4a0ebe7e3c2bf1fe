"""What a new process waits for: imports, commands and compilation."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.cache import StepError
from benchmarks.engine import Job
from benchmarks.engines.onnxruntime import REFERENCE
from benchmarks.interfaces import graphs, subjects
from benchmarks.interfaces.turns import Bench, Row
from benchmarks.process import Worker
from benchmarks.timing import start_warm

PEER = "ONNX Runtime"
COMMANDS = {
    "profile --no-advice": "-m model.onnx -o plain.json",
    "profile": "-m model.onnx -o report.json",
    "tune -b cpu": "-m model.onnx",
    "inspect": "-m model.onnx",
    "export --target linux-x64": "-m model.onnx -o export",
    "compare": "plain.json report.json",
    "report": "report.json -o report.html",
    "devices": "",
    "bench matmul": "",
}
"""Each with the arguments that name its files."""


def python_seconds(*arguments: str, folder: str | None = None) -> float:
    start = perf_counter()
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise StepError(f"python {' '.join(arguments)} failed: {done.stderr}")
    return perf_counter() - start


def imports(bench: Bench) -> Iterator[Row]:
    bench = bench._replace(rounds=3 * bench.rounds)
    own, peer = (partial(python_seconds, "-c", f"import {name}") for name in ("palmtop", "onnxruntime"))
    yield bench.race("`import`", "", own, PEER, peer)
    for words in ("--help", "profile --help"):
        yield bench.race(f"`{words}`", "", partial(python_seconds, "-m", "palmtop", *words.split()))


def commands(bench: Bench) -> Iterator[Row]:
    """Once each and in this order, from an empty cache. No other engine has commands that do the same work."""
    bench, subject = bench._replace(rounds=1), subjects.minilm(bench.cache)
    with TemporaryDirectory() as folder:
        shutil.copy(subject.path, Path(folder, "model.onnx"))
        for command, files in COMMANDS.items():
            turn = partial(python_seconds, "-m", "palmtop", *command.split(), *files.split(), folder=folder)
            yield bench.race(f"`{command}`", subject.title if files else "", turn)


def compiling(bench: Bench) -> Iterator[Row]:
    """From before the process exists to its first result."""
    cache = bench.cache
    large = (subjects.made_up(cache, make, 5000) for make in (graphs.deep, graphs.wide))
    for subject in (subjects.made_up(cache, graphs.trivial), subjects.minilm(cache), subjects.resnet(cache), *large):
        own, peer = (subject.job(setting, bench.threads) for setting in (subjects.OWN, REFERENCE))
        yield bench.race("`compile`", subject.title, partial(_cold, own), PEER, partial(_warm, peer))
        yield bench.race("`compile`, cached", subject.title, partial(_warm, own), PEER, partial(_warm, peer))


def _cold(job: Job) -> float:
    with TemporaryDirectory() as empty, Worker(job, PALMTOP_CACHE_DIR=empty) as worker:
        return worker.startup


def _warm(job: Job) -> float:
    with start_warm(job) as worker:
        return worker.startup
