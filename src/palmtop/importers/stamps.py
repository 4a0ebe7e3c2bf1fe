"""Records every file that is looked for while a model is read, whether or not it is there.

Each path is recorded with a "stamp", a fingerprint that changes when the file does. The compile cache keeps the record
to tell when an entry is out of date, and commands use it to avoid overwriting those files.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from stat import S_ISDIR
from typing import TypeAlias

from palmtop.errors import ModelError

Stamp: TypeAlias = list[int] | list[str] | str
"""A file's stamp is its size, inode and change time. A pattern's stamp is the list of names that match it.

Any other path has one of the words below.
"""
Stamps: TypeAlias = dict[str, Stamp]

_ABSENT, _FOLDER, _BROKEN_LINK = "absent", "folder", "broken link"
_records: ContextVar[tuple[Stamps, ...]] = ContextVar("records", default=())


@contextmanager
def recording() -> Iterator[Stamps]:
    """Yield a record of the stamp that each path had when the block first looked at it. Blocks can be nested."""
    record: Stamps = {}
    token = _records.set((*_records.get(), record))
    try:
        yield record
    finally:
        _records.reset(token)


def watch(path: Path) -> Path:
    """Record the path, and return it. Call this before reading a file or asking whether it exists.

    A pattern such as `folder / "*.onnx"` records the names in that folder that have the suffix.
    """
    first_stamp(path)
    return path


def forget(path: Path) -> None:
    """Remove a path from the records. Call this after changing the file on purpose, such as by downloading it."""
    for record in _records.get():
        record.pop(str(path), None)


def first_stamp(path: Path) -> Stamp:
    """Record the path, and return the stamp that it had when the innermost block first looked at it."""
    now = stamp_of(str(path))
    stamps = [record.setdefault(str(path), now) for record in _records.get()]
    return stamps[-1] if stamps else now


def stamp_of(path: str) -> Stamp:
    """The path's current stamp. A folder's times are left out, since they change with every unrelated file in it."""
    # This runs for each of palmtop's own files on every start, where pathlib would add 3 ms.
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        folder, name = os.path.split(path)
        if name.startswith("*"):
            return _names_ending_in(name.removeprefix("*"), folder)
        return _BROKEN_LINK if os.path.lexists(path) else _ABSENT
    return _FOLDER if S_ISDIR(status.st_mode) else file_stamp(status)


def file_stamp(status: os.stat_result) -> list[int]:
    """A file's stamp. It uses the change time because, unlike the modification time, that cannot be set back."""
    return [status.st_size, status.st_ino, status.st_ctime_ns]


def files_in(record: Stamps) -> tuple[Path, ...]:
    """The recorded paths that were files, leaving out folders, patterns and missing files."""
    return tuple(Path(path) for path, stamp in record.items() if stamp and isinstance(stamp[0], int))


def is_same_version(now: Stamp, then: Stamp) -> bool:
    """Whether two stamps show the same version of a file.

    The inodes are not compared, since some network file systems give a file a new one at any time.
    """
    return isinstance(now, list) and (now[0], now[2]) == (then[0], then[2])


def refuse_changed(record: Stamps) -> None:
    """Raise if any recorded file has changed since it was first looked at."""
    for path in files_in(record):
        if not is_same_version(stamp_of(str(path)), record[str(path)]):
            raise changed_error(path)


def changed_error(path: Path) -> ModelError:
    return ModelError(f"{path} changed while it was being read. Try again when nothing is writing to it.")


def _names_ending_in(suffix: str, folder: str) -> list[str] | str:
    try:
        return sorted(path.name for path in Path(folder).iterdir() if path.name.lower().endswith(suffix))
    except OSError:
        return _ABSENT
