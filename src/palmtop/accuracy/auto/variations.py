"""Darker, brighter and blurred copies of photographs, since a camera meets worse light than a folder of examples.

They are made from the model's own input arrays, so that an `.npz` of preprocessed photographs gets them too.
"""

from collections.abc import Sequence

import numpy as np

from palmtop.graph import Array
from palmtop.inputs import Feed
from palmtop.inputs.workload import evenly_spaced

MAX_PHOTOGRAPHS = 16
MIN_SIDE = 16

DARKER = (0.5, 0.25, 0.1)
BRIGHTER = (1.5, 2.0, 3.0)
BLUR = (0.01, 0.02, 0.04)
"""The Gaussian's standard deviation, as a share of the shorter side. Each photograph gets one of the strengths."""


def vary_photographs(feeds: Sequence[Feed]) -> list[Feed]:
    """A darker, a brighter and a blurred copy of each of several feeds, or nothing if no input holds pictures."""
    lighting = {}
    for name, array in feeds[0].items():
        axis = _colour_axis(array)
        if axis and all(name in feed and _colour_axis(feed[name]) == axis for feed in feeds):
            lighting[name] = _Lighting([feed[name] for feed in feeds], axis)
    if not lighting:
        return []
    varied = []
    for number, feed in enumerate(evenly_spaced(feeds, MAX_PHOTOGRAPHS)):
        strength = number % len(BLUR)
        for factor in (DARKER[strength], BRIGHTER[strength]):
            varied.append(feed | {name: light.exposed(feed[name], factor) for name, light in lighting.items()})
        varied.append(feed | {name: light.blurred(feed[name], BLUR[strength]) for name, light in lighting.items()})
    return varied


class _Lighting:
    """Changes the pictures of one input. Black and white are taken to be each colour's extremes in all of them."""

    def __init__(self, batches: Sequence[Array], colour_axis: int) -> None:
        self._sides = (2, 3) if colour_axis == 1 else (1, 2)
        others = (0, *self._sides)
        self._black = np.min([batch.min(others, keepdims=True) for batch in batches], axis=0).astype(np.float32)
        self._white = np.max([batch.max(others, keepdims=True) for batch in batches], axis=0).astype(np.float32)

    def exposed(self, batch: Array, factor: float) -> Array:
        """Scale each value's distance from black by `factor`, and clip it at white."""
        return np.asarray(np.minimum(self._black + (batch - self._black) * factor, self._white), batch.dtype)

    def blurred(self, batch: Array, share: float) -> Array:
        """Apply a Gaussian blur whose standard deviation is this share of the shorter side."""
        deviation = share * min(batch.shape[axis] for axis in self._sides)
        values = batch.astype(np.float32)
        for axis in self._sides:
            pixels = np.arange(batch.shape[axis], dtype=np.float32)
            weights = np.exp(-np.minimum(np.square((pixels[:, None] - pixels) / deviation) / 2, 30))
            values = (values.swapaxes(axis, -1) @ (weights / weights.sum(0))).swapaxes(axis, -1)
        return np.ascontiguousarray(values, batch.dtype)


def _colour_axis(array: Array) -> int | None:
    """The axis of the channels, 1 or 3, if the array can be a batch of grey or colour pictures."""
    can_hold_pixels = array.dtype.kind == "f" or (array.dtype.itemsize == 1 and array.dtype != bool)
    if array.ndim == 4 and array.size and can_hold_pixels:
        for axis, sides in ((1, array.shape[2:]), (3, array.shape[1:3])):
            if array.shape[axis] in (1, 3) and min(sides) >= MIN_SIDE:
                return axis
    return None
