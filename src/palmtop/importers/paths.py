"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` would raise for a name that only starts with a tilde, such as `~draft.txt`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def printable(path: str | os.PathLike[str]) -> str:
    """A file's name may hold bytes that are not UTF-8, and a report cannot."""
    return os.fsencode(path).decode(errors="replace")
