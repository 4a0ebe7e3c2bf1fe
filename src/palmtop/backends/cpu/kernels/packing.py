"""A layer's weights, in the order and type that its kernel reads them."""

import numpy as np

from palmtop.backends.cpu.kernels.microkernel import RegisterTile
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.panels import WORD, Panels
from palmtop.backends.lowering.scaling import scale_columns
from palmtop.graph import Array, ops

HEADER_ROWS = 3
"""A panel of weights starts with each column's initial sum, scale and bias."""


def encoded_width(tile: RegisterTile, width: int) -> int:
    """The length of a row of activations once it is padded for this tile."""
    return rotation.padded(width) if tile.format.rotated else width + -width % tile.dot.values_per_word


def layer_panels(tile: RegisterTile, columns: int, width: int, groups: int = 1) -> Panels:
    """A rotated layer's panels follow the balance that its activations need, and the offsets that then centre them."""
    form, dot = tile.format, tile.dot
    dtype = form.compression.dtype if form.compression else dot.right
    in_a_word = WORD // dtype.itemsize
    run = in_a_word if form.compression else dot.run
    depth = form.stored_words(encoded_width(tile, width) // dot.values_per_word) * in_a_word
    prefix_bytes, corrected = 2 * WORD * rotation.padded(width) * form.rotated, form.rotated and dot.left_offset != 0
    return Panels(
        columns // groups, tile.columns, HEADER_ROWS, depth + -depth % run, dtype, run, groups, prefix_bytes, corrected
    )


def pack_layer(
    tile: RegisterTile,
    weight: Array,
    bias: Array,
    groups: int = 1,
    norm: tuple[Array, Array] | None = None,
    calibration: ops.Calibration | None = None,
) -> list[Array]:
    """`norm` is the gain and shift of a LayerNorm that a rotated layer's activations have not had yet."""
    matrix, parts = weight.reshape(len(weight), -1), []
    panels = layer_panels(tile, *matrix.shape, groups)
    if tile.format.rotated:
        balances, matrix, bias = rotation.rotate_layer(matrix, bias, norm, calibration)
        parts.append(balances)
    if not tile.format.scaled_to:
        rounded = matrix.astype(panels.dtype, copy=False)
        if calibration:  # the bias takes back what rounding the weights adds to the mean result
            bias = bias + (matrix - rounded.astype(np.float32)) @ calibration.mean
        if tile.dot.makes_left_signed:
            bias = bias + _correction(tile, matrix)
        return [panels.pack([bias] * HEADER_ROWS, rounded)]

    with np.errstate(invalid="ignore"):
        scales, stored, levels = scale_columns(tile.format.scaled_to, matrix)
        start = _correction(tile, levels) if panels.corrected else np.zeros(len(matrix), np.int32)
    return [*parts, panels.pack([start, scales, bias], stored)]


def _correction(tile: RegisterTile, levels: Array) -> Array:
    """Each sum starts by taking away what the offset of the activations will add to it."""
    return np.asarray(levels.sum(1, dtype=np.float64) * -tile.dot.left_offset, np.int64).astype(np.int32)
