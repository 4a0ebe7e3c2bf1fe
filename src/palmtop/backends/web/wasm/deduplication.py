"""Stores each function once, however many of the instruction sets' modules have it. That saves nearly half the bytes.

Each file holds the functions that one particular set of modules uses, so a page still downloads only the bytes of the
module that it runs.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from palmtop.backends.web.wasm import binary


class ByteRange(NamedTuple):
    file: str
    start: int
    end: int


def deduplicate(modules: Sequence[bytes]) -> tuple[dict[str, bytes], list[list[ByteRange]]]:
    """Returns the files by name, and for each module the ranges of them that are concatenated to rebuild it."""
    split_modules = [binary.split_at_functions(code) for code in modules]
    users: defaultdict[bytes, set[int]] = defaultdict(set)
    for number, pieces in enumerate(split_modules):
        for piece in pieces:
            users[piece].add(number)

    files: defaultdict[str, bytearray] = defaultdict(bytearray)
    locations: dict[bytes, ByteRange] = {}
    for piece, numbers in users.items():
        name = f"code-{''.join(map(str, sorted(numbers)))}.bin"
        start = len(files[name])
        locations[piece] = ByteRange(name, start, start + len(piece))
        files[name] += piece

    ranges = [_merge_adjacent([locations[piece] for piece in pieces]) for pieces in split_modules]
    return {name: bytes(content) for name, content in files.items()}, ranges


def _merge_adjacent(ranges: Sequence[ByteRange]) -> list[ByteRange]:
    merged: list[ByteRange] = []
    for current in ranges:
        if merged and merged[-1].file == current.file and merged[-1].end == current.start:
            merged[-1] = merged[-1]._replace(end=current.end)
        else:
            merged.append(current)
    return merged
