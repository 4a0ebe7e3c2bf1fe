"""A layer's weights, in the order and type that its kernel reads them."""

import numpy as np

from palmtop.backends.cpu import rotation
from palmtop.backends.cpu.kernels.tile import Tile
from palmtop.graph import Array, ops

HEADER_ROWS = 3
"""A panel of weights starts with each column's initial sum, scale and bias."""


def encoded_width(tile: Tile, width: int) -> int:
    """The length of a row of activations once it is padded for this tile."""
    return rotation.padded(width) if tile.format.rotated else width + -width % tile.dot.depth


def balance_bytes(tile: Tile, width: int) -> int:
    """A rotated layer's panels follow the balance that its activations need, and the offsets that then centre them."""
    return 8 * rotation.padded(width) if tile.format.rotated else 0


def panel_words(tile: Tile, width: int) -> int:
    return (HEADER_ROWS + tile.format.stored_words(encoded_width(tile, width) // tile.dot.depth)) * tile.columns


def packed_bytes(tile: Tile, columns: int, width: int, groups: int = 1) -> int:
    return balance_bytes(tile, width) + 4 * panel_words(tile, width) * groups * -(-columns // groups // tile.columns)


def pack_layer(
    tile: Tile,
    weight: Array,
    bias: Array,
    groups: int = 1,
    norm: tuple[Array, Array] | None = None,
    calibration: ops.Calibration | None = None,
) -> list[Array]:
    """`norm` is the gain and shift of a LayerNorm that a rotated layer's activations have not had yet."""
    matrix, parts = weight.reshape(len(weight), -1), []
    if tile.format.rotated:
        balances, matrix, bias = rotation.rotate_layer(matrix, bias, norm, calibration)
        parts.append(balances)
    if not tile.format.scaled:
        rounded = matrix.astype(tile.dot.right, copy=False)
        if calibration:  # the bias takes back what rounding the weights adds to the mean result
            bias = bias + (matrix - rounded.astype(np.float32)) @ calibration.mean
        return [pack_panels(tile, [bias] * HEADER_ROWS, to_words(rounded), groups)]

    compression = tile.format.compression
    ranges = np.maximum(np.maximum(matrix.max(1), -matrix.min(1)), rotation.SMALLEST_RANGE)
    scales = ranges / (compression.largest if compression else rotation.LEVELS)
    matrix = matrix / scales[:, None]
    with np.errstate(invalid="ignore"):  # a column with a NaN has a NaN for its scale, whatever its levels
        if compression:
            words, levels = compression.compress(_padded(matrix, compression.steps * tile.dot.depth))
            levels = levels[:, : matrix.shape[1]]
        else:
            levels = np.rint(matrix, out=matrix).astype(np.int8)
            words = to_words(levels)
        # Each sum starts by taking away what the offset of unsigned activations will add to it.
        start = (levels.sum(1, dtype=np.float64) * -tile.dot.left_offset).astype(np.int64).astype(np.int32)
    return [*parts, pack_panels(tile, [start, scales, bias], words, groups)]


def to_words(matrix: Array) -> Array:
    return np.ascontiguousarray(_padded(matrix, 4 // matrix.itemsize)).view(np.int32)


def pack_panels(tile: Tile, header: list[Array], words: Array, groups: int = 1) -> Array:
    """From [column][word] to [group][panel][header row or word][column], padded with zeros."""
    columns, rows = len(words) // groups, len(header) + words.shape[1]
    padded = np.zeros((groups, columns + -columns % tile.columns, rows), np.int32)
    for i, row in enumerate(header):
        padded[:, :columns, i] = row.view(np.int32).reshape(groups, columns)
    padded[:, :columns, len(header) :] = words.reshape(groups, columns, -1)
    return np.ascontiguousarray(padded.reshape(-1, tile.columns, rows).transpose(0, 2, 1))


def _padded(matrix: Array, multiple: int) -> Array:
    spare = -matrix.shape[1] % multiple
    return np.pad(matrix, [(0, 0), (0, spare)]) if spare else matrix
