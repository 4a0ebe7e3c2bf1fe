"""Stores weights in fp16, int8 or int4, with a scale for each column (each output channel)."""

from typing import NamedTuple

import numpy as np

from palmtop.backends.lowering.rotation import MAX_QUANTISED, MIN_RANGE
from palmtop.graph import Array

_GROUP = 32
"""The number of int4 weights that share a step and a minimum."""


class ScaledColumns(NamedTuple):
    scales: Array  # one for each column
    stored: Array  # what goes into the weights section: [column][value], or [column][word] for int4
    values: Array  # what a kernel expands that to. Times the scales, they approximate the weights.


def scale_columns(precision: str, matrix: Array) -> ScaledColumns:
    """Scale each column of a [column][value] matrix to the range of `precision`, and round it."""
    limit = 2.0**15 if precision == "fp16" else MAX_QUANTISED
    scales = np.maximum(np.maximum(matrix.max(1), -matrix.min(1)), MIN_RANGE) / limit
    matrix = matrix / scales[:, None]
    with np.errstate(invalid="ignore"):  # a column with a NaN has a NaN for its scale, whatever is stored for it
        if precision == "int4":
            words, values = _compress_nibbles(matrix)
            return ScaledColumns(scales, words, values[:, : matrix.shape[1]])
        values = np.rint(matrix, out=matrix).astype(np.int8) if precision == "int8" else matrix.astype(np.float16)
    return ScaledColumns(scales, values, values)


def _compress_nibbles(values: Array) -> tuple[Array, Array]:
    """Return values in the range of int8 as words of nibbles, and the values that those expand to.

    A value is `nibble * step + minimum`, where each group of 32 has a step and a minimum that are integers, so that it
    expands to plain int8. Two groups are stored in nine words: one with their steps and minima, and then eight whose
    bytes hold the first group in the low nibble and the second in the high.
    """
    values = np.pad(values, [(0, 0), (0, -values.shape[1] % (2 * _GROUP))])
    groups = values.reshape(len(values), -1, 2, _GROUP)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    step = np.clip(np.rint((high - low) / 15.5), 1, 16)  # clipping the ends a little beats a coarser step
    minimum = np.clip(np.rint((low + high - 15 * step) / 2), -127, 127 - 15 * step)
    nibbles = np.clip(np.rint((groups - minimum) / step), 0, 15)
    header = np.concatenate([step, minimum], -1).astype(np.int8).view(np.uint8).reshape(len(values), -1, 4)
    body = (nibbles[:, :, 0] + 16 * nibbles[:, :, 1]).astype(np.uint8)
    words = np.concatenate([header, body], -1).reshape(len(values), -1).view(np.int32)
    return words, (nibbles * step + minimum).reshape(values.shape)
