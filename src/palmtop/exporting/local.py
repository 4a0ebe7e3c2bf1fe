"""Runs an exported library on this machine: natively, or under qemu if it is for another processor."""

import os
import shutil
import subprocess
import sys
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from palmtop import hardware
from palmtop.backends.native.platforms import PLATFORMS, Platform
from palmtop.errors import UnsupportedError
from palmtop.events import Event, Finished, Schedule
from palmtop.exporting import runner, toolchain
from palmtop.exporting.library import Library
from palmtop.graph import Array
from palmtop.machines.drafts import draft_folder

_LINUX = {"x86_64": "linux-x64", "aarch64": "linux-arm64"}
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


class Launcher(NamedTuple):
    command: tuple[str, ...]  # goes before the program on the command line; empty to run it natively
    description: str

    @property
    def emulates(self) -> bool:
        return bool(self.command)


class RunResult(NamedTuple):
    outputs: list[dict[str, Array]]
    details: Mapping[str, str]


def find_launcher(platform: Platform, cpu: str | None = None) -> Launcher:
    """How to run a program for the platform here. `cpu` names one of qemu's processor models.

    Raises `UnsupportedError` with what is missing.
    """
    if sys.platform != "linux":
        raise UnsupportedError("only a Linux machine can run it")
    architecture = platform.architecture
    loader = PLATFORMS[_LINUX[architecture]].loader
    is_native = architecture == hardware.host().architecture
    root = "" if is_native else f"/usr/{architecture}-linux-gnu"
    qemu = shutil.which(f"qemu-{architecture}")
    library = ", with glibc in place of Android's C library" if platform.system == "android" else ""
    if is_native and cpu is None:
        if not Path(loader).exists():
            raise UnsupportedError(f"this machine has no {loader}")
        return Launcher((), f"this machine{library}")
    if not qemu or not Path(root + loader).exists():
        packages = f"qemu-user and libc6-{_DEBIAN_NAMES[architecture]}-cross"
        raise UnsupportedError(f"this machine cannot run {architecture} code without Debian's {packages}")
    return Launcher((qemu, "-L", root or "/", "-cpu", cpu or "max"), f"qemu{library}")


def stream_here(
    library: Library,
    feeds: Sequence[Mapping[str, Array]],
    schedule: Schedule | None,
    *,
    cpu: str | None = None,
    threads: int = 0,
    options: Mapping[str, str] | None = None,
) -> Generator[Event | runner.Outputs, None, None]:
    """Start the runner on this machine, and yield its events as they come."""
    launcher = find_launcher(library.platform, cpu)
    linux = PLATFORMS[_LINUX[library.platform.architecture]]
    with draft_folder() as folder:
        program = folder / "runner"
        inputs = folder / "feeds"
        program.write_bytes(runner.build_runner(linux))
        program.chmod(0o700)
        runner.write_feeds(inputs, library.signature, feeds)
        # An Android library calls nothing that glibc lacks, so empty libraries of the names it asks for are enough.
        for soname in set(library.platform.libraries) - set(linux.libraries):
            (folder / soname).write_bytes(toolchain.stub(linux, soname, ()))
        search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        files = runner.Files(*(str(path.absolute()) for path in (program, library.path, library.weights, inputs)))
        with subprocess.Popen(
            [*launcher.command, *runner.arguments(files, library, schedule, threads, options=options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={**os.environ, "LD_LIBRARY_PATH": search},
            encoding="utf-8",
            errors="replace",
        ) as process:
            assert process.stdout
            try:
                yield from runner.read_stream(process.stdout, library)
            finally:
                process.kill()


def run_here(
    library: Library,
    feeds: Sequence[Mapping[str, Array]],
    *,
    cpu: str | None = None,
    threads: int = 0,
    options: Mapping[str, str] | None = None,
) -> RunResult:
    """Run each feed once on this machine."""
    *results, last = stream_here(library, feeds, None, cpu=cpu, threads=threads, options=options)
    assert isinstance(last, Finished)
    return RunResult([result.arrays for result in results if isinstance(result, runner.Outputs)], last.details)
