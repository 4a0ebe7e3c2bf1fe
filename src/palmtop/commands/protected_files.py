"""The files that a command reads, which none of its outputs may replace or delete."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from palmtop import importers
from palmtop.errors import InputError
from palmtop.importers.paths import expand_home, split_column
from palmtop.profiling.request import UserRequest


class ProtectedFiles:
    """The files behind some requests, and any saved reports that a command opens.

    `reports` maps what a message calls each report to its path. A report that is only in memory is ignored.
    """

    def __init__(self, *requests: UserRequest, reports: Mapping[str, object] | None = None) -> None:
        self._requests = requests
        self._reports = reports or {}

    def first_among(self, outputs: Collection[Path], *, with_models: bool = True) -> tuple[Path, str] | None:
        """The first of `outputs` that is a protected file under any of its names, with what that file is.

        Finding all of a model's files takes reading its structure, which `with_models=False` skips.
        """
        at_risk: dict[object, Path] = {identity: path for path in outputs if (identity := _identity(path))}
        if not at_risk:
            return None
        for path, role in self._named_files():
            if (identity := _identity(path)) in at_risk:
                return at_risk[identity], role
        for request in self._requests if with_models else ():
            for path in importers.files_of(request.model, is_wanted=lambda file: _identity(file) in at_risk):
                return at_risk[_identity(path)], "part of the model"
        return None

    def _named_files(self) -> Iterator[tuple[object, str]]:
        """Yield whatever the user named that may be a file, with what a message calls it."""
        yield from ((path, role) for role, path in self._reports.items())
        for request in self._requests:
            yield request.model, "the model"
            yield request.config, "the tuned settings"
            yield from ((metric.file, "the metric") for metric in request.metrics)
            if isinstance(request.inputs, str | os.PathLike):
                yield split_column(request.inputs)[0], "the inputs"
            yield from ((path, "one of the inputs") for path in _photographs(request.inputs))


def _identity(path: object) -> tuple[int, int] | None:
    """A value that all links to one regular file share. It is None for a pipe, which is never replaced."""
    with suppress(OSError, ValueError):
        if isinstance(path, str | os.PathLike) and (file := expand_home(path)).is_file():
            status = file.stat()
            return status.st_dev, status.st_ino
    return None


def _photographs(inputs: object) -> Sequence[Path]:
    from palmtop.importers.photographs import find_photographs

    with suppress(InputError, OSError):  # The command says what is wrong when it reads them.
        if isinstance(inputs, str | os.PathLike) and os.fspath(inputs) and expand_home(inputs).is_dir():
            return find_photographs(expand_home(inputs))
    return ()
