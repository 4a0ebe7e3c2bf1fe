"""Writes a report to a file. The path is checked before the work starts, and the file is replaced atomically."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.errors import InputError, SettingsError
from palmtop.importers.paths import FirstRead, expand_home
from palmtop.machines.drafts import draft_folder
from palmtop.reports.kinds import FORMATS, check_format, render
from palmtop.reports.reading import read_report

if TYPE_CHECKING:
    from pydantic import BaseModel


def format_of(path: str | os.PathLike[str]) -> str:
    """Infer the format from a file's name. A trace ends in `.trace.json`, because trace viewers expect `.json`."""
    name = Path(path).name.lower()
    suffix = "trace" if name.endswith(".trace.json") else Path(name).suffix.removeprefix(".") or "json"
    if suffix not in (*FORMATS, "htm"):
        raise SettingsError(
            f"The name {path} gives no report format. End it in .{' or .'.join(FORMATS)}, or add --format."
        )
    return "html" if suffix == "htm" else suffix


class ReportFile:
    """The destination of a report. Creating one checks that the path can be written, and leaves no file behind."""

    def __init__(self, path: str | os.PathLike[str], format: str | None = None, kind: str = "profile") -> None:
        self._path = expand_home(path)
        self._format = format or format_of(path)
        check_format(self._format, kind)
        with self._explaining_errors():
            if self._path.is_dir() or os.fspath(path).endswith(os.sep):
                raise self._cannot_write("it is a folder")
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise self._cannot_write("it is read-only")
            if not self._is_stream():
                with self._draft() as draft:
                    draft.touch()

    def check_apart_from(self, first_read: FirstRead) -> None:
        """Refuse to replace a file that the command reads."""
        if found := first_read([self._path]):
            raise self._cannot_write(f"it holds {found[1]}")

    def is_earlier_report(self) -> bool:
        """Whether the path already holds a JSON report."""
        with suppress(InputError):
            return self._format == "json" and self._path.is_file() and bool(read_report(self._path))
        return False

    def write(self, record: BaseModel) -> None:
        content = render(record, self._format)
        with self._explaining_errors():
            if self._is_stream():
                self._path.write_bytes(content)
                return
            with self._draft() as draft:
                draft.write_bytes(content)
                draft.replace(os.path.realpath(self._path))

    def _is_stream(self) -> bool:
        """Whether the path is a pipe or a device such as /dev/null, which must be written to and never replaced."""
        return self._path.exists() and not self._path.is_file()

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        path = Path(os.path.realpath(self._path))
        with draft_folder(path.parent) as folder:
            yield folder / path.name

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            missing = isinstance(error, FileNotFoundError) and not self._path.parent.exists()
            raise self._cannot_write("its folder does not exist" if missing else error.strerror) from None

    def _cannot_write(self, cause: str | None) -> SettingsError:
        return SettingsError(f"Cannot write the report to {self._path}: {cause}. Choose another --output.")
