"""Paths as users type them."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeAlias

FirstRead: TypeAlias = Callable[[Collection[Path]], tuple[Path, str] | None]
"""Given the files that an output would replace, the first that the command reads, and what it holds."""


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` would raise for a name that only starts with a tilde, such as `~draft.txt`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def split_column(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`queries.csv:text` is a file and one of its columns or keys, unless a file has that whole name."""
    whole = expand_home(path)
    named = re.fullmatch(r"(.+\.(?:csv|tsv|json|jsonl|ndjson)):(.+)", str(whole), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named and not os.path.lexists(whole) else (whole, None)


def printable(path: str | os.PathLike[str]) -> str:
    """A file's name may hold bytes that are not UTF-8, and a report cannot."""
    return os.fsencode(path).decode(errors="replace")
