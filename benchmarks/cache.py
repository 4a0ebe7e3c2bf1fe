"""Converted models and scores, kept on disk so that a second run only has to time."""

import fcntl
import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent


class StepError(Exception):
    """A conversion or a worker failed."""


@dataclass(frozen=True)
class Cache:
    """A folder for each entry, named by all that its content depends on. Any of them may be deleted."""

    folder: Path
    progress: Callable[[str], None]

    def entry(self, name: str, key: object, write: Callable[[Path], object]) -> Path:
        """The file `name`, which `write` creates the first time that `key` is seen."""
        folder = self.folder / f"{name}-{digest(key)}"
        self.folder.mkdir(parents=True, exist_ok=True)
        with Path(f"{folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "complete").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                write(folder / name)
                (folder / "complete").touch()
        return folder / name

    def converted(
        self,
        name: str,
        packages: Iterable[str],
        write: Callable[..., None],
        *args: Any,
        environment: Sequence[str] = (),
    ) -> Path:
        """The file that `write(target, *args)` creates, in a process of its own: converters take gigabytes.

        The result depends on the installed `packages`. With `environment`, it runs among those requirements instead.
        """

        def write_apart(target: Path) -> None:
            python = self.python_with(environment) if environment else sys.executable
            self.progress(f"converting to {name}")
            call = pickle.dumps(partial(write, target, *args))
            run_logged([python, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)()"], target.parent, call)

        return self.entry(name, (versions(packages), environment, write.__name__, args), write_apart)

    def python_with(self, requirements: Sequence[str]) -> Path:
        """The interpreter of a virtual environment that holds `requirements`."""

        def install(folder: Path) -> None:
            self.progress(f"installing {' '.join(requirements)}")
            run_logged([sys.executable, "-m", "venv", folder], folder.parent)
            run_logged([folder / "bin/python", "-m", "pip", "install", "--no-compile", *requirements], folder.parent)

        return self.entry("venv", requirements, install) / "bin/python"


def run_logged(command: Sequence[str | Path], folder: Path, stdin: bytes = b"", cwd: Path = ROOT) -> None:
    log = folder / "log.txt"
    with log.open("a") as output:
        if subprocess.run(command, input=stdin, stdout=output, stderr=output, cwd=cwd).returncode:
            raise StepError(f"{Path(command[0]).name} failed: see {log}")


def versions(packages: Iterable[str]) -> dict[str, str]:
    return {package: version(package) for package in packages}


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, default=as_json).encode()).hexdigest()[:16]


def as_json(value: object) -> object:
    if not isinstance(value, np.ndarray):
        return repr(value)
    # Images are too large to spell out.
    return (value.shape, hashlib.sha256(value.tobytes()).hexdigest()) if value.dtype.kind == "f" else value.tolist()
