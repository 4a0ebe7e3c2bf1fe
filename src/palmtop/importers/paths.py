"""Paths as users type them."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeAlias

FirstRead: TypeAlias = Callable[[Collection[Path]], tuple[Path, str] | None]
"""A check that stops a command from overwriting its own inputs.

It is given the files that an output would replace. It returns the first of them that the command reads, with a
description of what that file holds, or None if the command reads none of them.
"""


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, this accepts a name such as `~draft.txt`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def split_column(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split `queries.csv:text` into a file and the name of a column or key, unless a file has that whole name."""
    whole = expand_home(path)
    named = re.fullmatch(r"(.+\.(?:csv|tsv|json|jsonl|ndjson)):(.+)", str(whole), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named and not os.path.lexists(whole) else (whole, None)


def printable(path: str | os.PathLike[str]) -> str:
    """The path as text that a report can hold. Any bytes in it that are not UTF-8 are replaced."""
    return os.fsencode(path).decode(errors="replace")
