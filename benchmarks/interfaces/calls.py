"""One `run` from each language. A turn gives the mean of its runs, since a page's clock is coarser than some."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import palmtop
from benchmarks.cache import StepError
from benchmarks.engine import Job, Setting
from benchmarks.engines.onnxruntime import REFERENCE, SLOW_FUSIONS
from benchmarks.interfaces import subjects
from benchmarks.interfaces.subjects import Subject
from benchmarks.interfaces.turns import Bench, Row, Turn
from benchmarks.timing import start_warm
from benchmarks.web.settings import PEER, PEER_ON_WASM
from benchmarks.web.tab import Tab
from benchmarks.worker import TURN_SECONDS
from palmtop import importers
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.exporting import toolchain
from palmtop.exporting.targets import ExportRequest, android
from palmtop.machines.browser import launch
from palmtop.passes import optimize

HERE = Path(__file__).parent
PEER_IN_C = "ONNX Runtime in C"


def from_python(bench: Bench) -> Iterator[Row]:
    return _in_workers(bench, "Python", start_warm, subjects.OWN, "ONNX Runtime", REFERENCE)


def from_javascript(bench: Bench) -> Iterator[Row]:
    own = subjects.OWN._replace(options={"backend": "wasm", "options": {}})
    with launch() as browser:
        peer = REFERENCE._replace(engine=PEER, options=PEER_ON_WASM)
        yield from _in_workers(bench, "JavaScript", partial(Tab, browser, bench.cache), own, PEER, peer)


def from_c(bench: Bench) -> Iterator[Row]:
    def build(subject: Subject, folder: Path) -> list[str | Path]:
        palmtop.export(subject.path, target="linux-x64", output=folder, name="timed", no_check=True)
        _output("cc", "-O2", HERE / "timer.c", "-I", folder, folder / "libtimed_model.so", "-o", folder / "timer")
        return [folder / "timer", folder / "timed_model.weights"]

    return _in_programs(bench, "C", build)


def from_java(bench: Bench) -> Iterator[Row]:
    """Android's module, built for this processor. ONNX Runtime's Java class wraps its C API, and can be no faster."""

    def build(subject: Subject, folder: Path) -> list[str | Path]:
        graph = optimize(importers.load(subject.path).graph)
        android.export(
            ExportRequest(graph, Settings(threads=0), "timed", "android-x64", "", bench.cache.progress, subject.inputs),
            folder,
        )
        (library,) = folder.rglob("libtimed.so")
        library.rename(folder / library.name)
        for soname in PLATFORMS["android-x64"].libraries:  # glibc has all that it asks of them
            (folder / soname).write_bytes(toolchain.stub(PLATFORMS["linux-x64"], soname, ()))
        _output("javac", "-d", folder, HERE / "Timer.java", *folder.glob("src/**/*.java"))
        return ["java", "-cp", folder, "Timer", *folder.rglob("timed.weights")]

    return _in_programs(bench, "Java", build)


def _in_workers(
    bench: Bench, language: str, start: Callable[[Job], Any], own: Setting, peer_name: str, peer: Setting
) -> Iterator[Row]:
    for subject in subjects.for_runs(bench.cache):
        with ExitStack() as stack:
            workers = [stack.enter_context(start(subject.job(setting, bench.threads))) for setting in (own, peer)]
            ours, theirs = (lambda worker=worker: fmean(worker.call("turn")) for worker in workers)
            yield bench.race(f"`run` from {language}", subject.title, ours, peer_name, theirs)


def _in_programs(bench: Bench, language: str, build: Callable[[Subject, Path], list[str | Path]]) -> Iterator[Row]:
    """`build` gives the start of a command. Each turn is a process, which `timer.c` describes."""
    with TemporaryDirectory() as temporary:
        home, built = Path(temporary), dict[Path, tuple[Path, list[str | Path]]]()
        peer = _build_peer(home)
        for number, subject in enumerate(subjects.for_runs(bench.cache)):
            if subject.path not in built:
                (folder := home / str(number)).mkdir()
                built[subject.path] = folder, build(subject, folder)
            folder, command = built[subject.path]
            ours, theirs = (_turn(start, subject, bench.threads, folder) for start in (command, [peer, subject.path]))
            yield bench.race(f"`run` from {language}", subject.title, ours, PEER_IN_C, theirs)


def _build_peer(folder: Path) -> Path:
    """Over the shared library in ONNX Runtime's wheel."""
    package = find_spec("onnxruntime")
    assert package and package.origin
    (library,) = Path(package.origin).parent.glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(library)
    flags = f'-DPEER_WITHOUT="{";".join(SLOW_FUSIONS)}"', f"-Wl,-rpath,{folder}"
    _output("cc", "-O2", *flags, HERE / "timer.c", library, "-o", folder / "peer")
    return folder / "peer"


def _turn(start: Sequence[str | Path], subject: Subject, threads: int, folder: Path) -> Turn:
    for name, array in subject.inputs.items():
        array.tofile(folder / name)
    first = next(iter(subject.inputs.values()))
    words = map(str, (threads, TURN_SECONDS, subject.output, first.itemsize, *first.shape, *subject.inputs))
    command = [*start, *words]
    return lambda: float(_output(*command, cwd=folder, env=os.environ | {"LD_LIBRARY_PATH": str(folder)}))


def _output(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise StepError(f"{command[0]} failed: {done.stderr}")
    return str(done.stdout)
