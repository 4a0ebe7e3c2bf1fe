"""The sizes that a package takes. Core ML needs an upper limit for each, and one size to prepare for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.signature import Signature

# The upper limits, where neither the model nor an option sets one.
MAX_BATCH = 64  # for an input's first axis
MAX_LENGTH = 2048  # for any other

# The sizes to prepare for, where no typical input is known.
USUAL_LENGTH = 128
USUAL_IMAGE_SIDE = 224

MAX_MEANINGFUL_LIMIT = 2**17
"""A model's own limit above this one comes from the range of a number type, and says nothing about its use."""


class SizeRange(NamedTuple):
    min: int
    max: int
    usual: int  # the size that Core ML prepares for


def read_options(options: Iterable[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """Return the min and max of each size that is named: `sequence=128` fixes one, and `sequence=8..128` limits it."""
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
) -> dict[str, SizeRange]:
    """Return the range of each symbolic size. `shapes` are those of typical inputs, if any are known."""
    asked = read_options(options)
    if unknown := [name for name in asked if name not in signature.limits]:
        free = ", ".join(signature.limits) or "none"
        raise SettingsError(f"The model has no size called {unknown[0]!r}. Its free sizes are: {free}.")
    ranges = {}
    for spec in signature.inputs:
        for axis, name in enumerate(spec.shape):
            if isinstance(name, int) or name in ranges:
                continue
            model_min, model_max = signature.limits[name]
            usual = shapes[spec.name][axis] if spec.name in shapes else _usual_size(len(spec.shape), axis)
            usual = max(usual, model_min)
            low, high = asked.get(name, (max(model_min, 1), _default_max(model_max, axis, usual)))
            if low < model_min or (model_max and high > model_max):
                raise SettingsError(
                    f"The model takes a {name} from {model_min} to {model_max or 'any size'}. Stay inside that."
                )
            ranges[name] = SizeRange(low, high, min(max(usual, low), high))
    return ranges


def _usual_size(rank: int, axis: int) -> int:
    if axis == 0:
        return 1
    return USUAL_IMAGE_SIDE if rank > 3 else USUAL_LENGTH


def _default_max(model_max: int | None, axis: int, usual: int) -> int:
    if model_max and model_max <= MAX_MEANINGFUL_LIMIT:
        return model_max
    default = max(MAX_LENGTH if axis else MAX_BATCH, usual)
    return min(default, model_max or default)
