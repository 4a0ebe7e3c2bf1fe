"""The sizes that a package takes. Core ML needs an upper limit for each, and one size to prepare for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.signature import Signature

MAX_ROWS, MAX_OTHERWISE = 64, 2048  # for a first axis and for any other, where the model sets no limit
USUAL_LENGTH, USUAL_SIDE = 128, 224
LARGEST_DEFAULT = 2**17
"""A model's own limit above this one comes from the range of a number type, and says nothing about its use."""


class Range(NamedTuple):
    least: int
    most: int
    usual: int


def read_options(options: Iterable[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """`sequence=128` fixes a size, and `sequence=8..128` limits it."""
    asked = {}
    for name, text in options:
        match = re.fullmatch(r"([1-9]\d{0,8})(?:\.\.([1-9]\d{0,8}))?", text, re.ASCII)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise SettingsError(
                f"Core ML's options give a size or a range, as in batch=1 or sequence=8..128, not {name}={text}."
            )
        asked[name] = int(match[1]), int(match[2] or match[1])
    return asked


def choose_ranges(
    signature: Signature, options: Iterable[tuple[str, str]], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Range]:
    """`shapes` are those of typical inputs, if any are known."""
    asked, ranges = read_options(options), {}
    if unknown := [name for name in asked if name not in signature.limits]:
        free = ", ".join(signature.limits) or "none"
        raise SettingsError(f"The model has no size called {unknown[0]!r}. Its free sizes are: {free}.")
    for spec in signature.inputs:
        for axis, name in enumerate(spec.shape):
            if isinstance(name, int) or name in ranges:
                continue
            lowest, highest = signature.limits[name]
            usual = (USUAL_SIDE if len(spec.shape) > 3 else USUAL_LENGTH) if axis else 1
            usual = max(shapes[spec.name][axis] if spec.name in shapes else usual, lowest)
            is_open = highest is None or highest > LARGEST_DEFAULT
            widest = highest if highest and not is_open else max(MAX_OTHERWISE if axis else MAX_ROWS, usual)
            least, most = asked.get(name, (max(lowest, 1), min(widest, highest or widest)))
            if least < lowest or most > (highest or most):
                raise SettingsError(
                    f"The model takes a {name} from {lowest} to {highest or 'any size'}. Stay inside that."
                )
            ranges[name] = Range(least, most, min(max(usual, least), most))
    return ranges
