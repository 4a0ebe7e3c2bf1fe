"""Weights in fewer bits, each column with a scale of its own."""

import numpy as np

from palmtop.backends.lowering.rotation import LEVELS, SMALLEST_RANGE
from palmtop.graph import Array

_GROUP = 32


def scale_columns(precision: str, matrix: Array) -> tuple[Array, Array, Array]:
    """Each column's scale, what is stored for it, and the values that this means before they are scaled."""
    largest = 2.0**15 if precision == "fp16" else LEVELS
    scales = np.maximum(np.maximum(matrix.max(1), -matrix.min(1)), SMALLEST_RANGE) / largest
    matrix = matrix / scales[:, None]
    with np.errstate(invalid="ignore"):  # a column with a NaN has a NaN for its scale, whatever its levels
        if precision == "int4":
            words, levels = _compress_nibbles(matrix)
            return scales, words, levels[:, : matrix.shape[1]]
        levels = np.rint(matrix, out=matrix).astype(np.int8) if precision == "int8" else matrix.astype(np.float16)
    return scales, levels, levels


def _compress_nibbles(values: Array) -> tuple[Array, Array]:
    """Each group of 32 is `nibble * step + lowest`, in whole int8 levels, so that it expands to plain int8.

    Two groups are stored together: a word of their steps and lowest levels, then eight words with one in each nibble.
    """
    values = np.pad(values, [(0, 0), (0, -values.shape[1] % (2 * _GROUP))])
    groups = values.reshape(len(values), -1, 2, _GROUP)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    step = np.clip(np.rint((high - low) / 15.5), 1, 16)  # clipping the ends a little beats a coarser step
    lowest = np.clip(np.rint((low + high - 15 * step) / 2), -127, 127 - 15 * step)
    nibbles = np.clip(np.rint((groups - lowest) / step), 0, 15)
    header = np.concatenate([step, lowest], -1).astype(np.int8).view(np.uint8).reshape(len(values), -1, 4)
    body = (nibbles[:, :, 0] + 16 * nibbles[:, :, 1]).astype(np.uint8)
    words = np.concatenate([header, body], -1).reshape(len(values), -1).view(np.int32)
    return words, (nibbles * step + lowest).reshape(values.shape)
