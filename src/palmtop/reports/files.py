"""Write a report to a file: checked before the work, and replaced whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.errors import SettingsError
from palmtop.importers.paths import expand_home
from palmtop.profiling.options import check_choice

if TYPE_CHECKING:
    from palmtop.profiling.report import Report

FORMATS = ("json", "html", "csv", "trace")


def check_format(format: str) -> None:
    check_choice("--format", format, FORMATS, available=["json"])


def as_json(report: Report) -> bytes:
    return (report.model_dump_json(indent=2) + "\n").encode()


class ReportFile:
    """A place for a report. Making one proves that it can be written, and leaves nothing behind."""

    def __init__(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        self._path = expand_home(path)
        suffix = self._path.suffix.lower().removeprefix(".") or "json"
        if format is None and suffix not in FORMATS:
            raise SettingsError(f"The name {self._path} gives no report format. End it in .json, or add --format json.")
        check_format(format or suffix)
        with self._explaining_errors():
            if self._path.is_dir() or os.fspath(path).endswith(os.sep):
                raise self._refusal("it is a folder")
            if self._path.exists() and not os.access(self._path, os.W_OK):
                raise self._refusal("it is read-only")
            if not self._is_stream():
                with self._draft() as draft:
                    draft.touch()

    def check_apart_from(self, source: object, role: str) -> None:
        """Refuse to replace a file that the command reads."""
        with suppress(OSError, ValueError):  # One of the two is not a file.
            if (
                isinstance(source, str | os.PathLike)
                and self._path.is_file()
                and self._path.samefile(expand_home(source))
            ):
                raise self._refusal(f"it holds {role}")

    def write(self, report: Report) -> None:
        content = as_json(report)
        with self._explaining_errors():
            if self._is_stream():
                self._path.write_bytes(content)
                return
            with self._draft() as draft:
                draft.write_bytes(content)
                draft.replace(os.path.realpath(self._path))

    def _is_stream(self) -> bool:
        """A pipe or a device such as /dev/null, which must be written to and never replaced."""
        return self._path.exists() and not self._path.is_file()

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = Path(os.path.realpath(self._path)).with_name(f".palmtop-{os.urandom(8).hex()}")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            missing = isinstance(error, FileNotFoundError) and not self._path.parent.exists()
            raise self._refusal("its folder does not exist" if missing else error.strerror) from None

    def _refusal(self, cause: str | None) -> SettingsError:
        return SettingsError(f"Cannot write the report to {self._path}: {cause}. Choose another --output.")
