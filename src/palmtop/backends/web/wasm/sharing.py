"""Stores once each function that several instruction sets' modules have in common, which is nearly half their bytes.

A file holds the pieces that the same modules use, so a page still downloads nothing but its own module.
"""

from collections import defaultdict
from collections.abc import Sequence

from palmtop.backends.web.wasm import binary

Stretch = tuple[str, int, int]
"""A file, and where in it some bytes start and end."""


def share(modules: Sequence[bytes]) -> tuple[dict[str, bytes], list[list[Stretch]]]:
    """The files by name, and for each module the stretches that make it when they are joined."""
    parted = [binary.pieces(code) for code in modules]
    users = defaultdict[bytes, dict[str, None]](dict)
    for number, pieces in enumerate(parted):
        for piece in pieces:
            users[piece][str(number)] = None
    files, homes = defaultdict[str, bytearray](bytearray), dict[bytes, Stretch]()
    for piece, numbers in users.items():
        file = files[name := f"code-{''.join(numbers)}.bin"]
        homes[piece] = name, len(file), len(file) + len(piece)
        file += piece
    return {name: bytes(file) for name, file in files.items()}, [_joined([homes[x] for x in own]) for own in parted]


def _joined(stretches: Sequence[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for name, start, end in stretches:
        last_name, last_start, last_end = joined[-1] if joined else ("", 0, 0)
        if (last_name, last_end) == (name, start):
            joined[-1] = name, last_start, end
        else:
            joined.append((name, start, end))
    return joined
