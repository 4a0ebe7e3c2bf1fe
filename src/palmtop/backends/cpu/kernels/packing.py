"""Packs a layer's weights into the order and the type that its kernel reads them in."""

import numpy as np

from palmtop.backends.cpu.kernels.microkernel import RegisterTile
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.panels import WORD, Panels
from palmtop.backends.lowering.scaling import scale_columns
from palmtop.graph import Array, ops

HEADER_ROWS = 3
"""A panel of weights starts with each column's initial sum, scale and bias."""


def encoded_width(tile: RegisterTile, width: int) -> int:
    """Return the length of a row of activations once it is padded for this tile."""
    return rotation.padded(width) if tile.format.rotated else width + -width % tile.dot.values_per_word


def layer_panels(tile: RegisterTile, columns: int, width: int, groups: int = 1) -> Panels:
    """Return the layout of a layer's weights. A rotated layer's prefix holds its smoothing scales and offsets."""
    dot, compression, is_rotated = tile.dot, tile.format.compression, tile.format.rotated
    dtype = compression.dtype if compression else dot.right
    stored_per_word = WORD // dtype.itemsize
    run = stored_per_word if compression else dot.run
    depth = tile.format.stored_words(encoded_width(tile, width) // dot.values_per_word) * stored_per_word
    return Panels(
        columns=columns // groups,
        width=tile.columns,
        header_rows=HEADER_ROWS,
        depth=depth + -depth % run,
        dtype=dtype,
        run=run,
        groups=groups,
        prefix_bytes=2 * WORD * rotation.padded(width) if is_rotated else 0,
        corrected=is_rotated and dot.left_offset != 0,
    )


def pack_layer(
    tile: RegisterTile,
    weight: Array,
    bias: Array,
    groups: int = 1,
    norm: tuple[Array, Array] | None = None,
    calibration: ops.Calibration | None = None,
) -> list[Array]:
    """Return the arrays that, one after another, fill the layout that `layer_panels` gives.

    `norm` is the gamma and beta of a LayerNorm that have not yet been applied to a rotated layer's activations.
    """
    matrix = weight.reshape(len(weight), -1)
    columns, width = matrix.shape
    panels = layer_panels(tile, columns, width, groups)
    prefix = []
    if tile.format.rotated:
        smoothing, matrix, bias = rotation.rotate_layer(matrix, bias, norm, calibration)
        prefix.append(smoothing)
    if not tile.format.scaled_to:
        rounded = matrix.astype(panels.dtype, copy=False)
        if calibration:  # the bias cancels what rounding the weights adds to the mean result
            bias = bias + (matrix - rounded.astype(np.float32)) @ calibration.mean
        if tile.dot.makes_left_signed:
            bias = bias + _offset_correction(tile, matrix)
        return [panels.pack([bias] * HEADER_ROWS, rounded)]

    with np.errstate(invalid="ignore"):
        scaled = scale_columns(tile.format.scaled_to, matrix)
        initial_sums = _offset_correction(tile, scaled.values) if panels.corrected else np.zeros(columns, np.int32)
    return [*prefix, panels.pack([initial_sums, scaled.scales, bias], scaled.stored)]


def _offset_correction(tile: RegisterTile, weights: Array) -> Array:
    """Return what each column's sum must start from, to cancel the offset that the activations are stored with."""
    return np.asarray(weights.sum(1, dtype=np.float64) * -tile.dot.left_offset, np.int64).astype(np.int32)
