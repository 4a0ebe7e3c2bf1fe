"""A linear layer's weights, in the order and type that its kernel reads them."""

import numpy as np

from palmtop.backends.cpu import rotation
from palmtop.backends.cpu.isa import Dot
from palmtop.backends.cpu.kernels.product import HEADER_ROWS
from palmtop.backends.cpu.kernels.tile import Tile
from palmtop.backends.cpu.lang import INT32
from palmtop.graph import Array, Node


def encoded_width(dot: Dot, width: int) -> int:
    """The length of a row once it is padded for this instruction."""
    return rotation.padded(width) if dot.total == INT32 else -(-width // dot.depth) * dot.depth


def balance_bytes(tile: Tile, width: int) -> int:
    """An int8 layer's panels follow the balance that its activations need."""
    return 4 * rotation.padded(width) if tile.dot.total == INT32 else 0


def packed_bytes(tile: Tile, columns: int, width: int) -> int:
    words = HEADER_ROWS + encoded_width(tile.dot, width) // tile.dot.depth
    return balance_bytes(tile, width) + 4 * words * -(-columns // tile.columns) * tile.columns


def pack_linear(tile: Tile, weight: Node, bias: Node, norm: Node | None) -> list[Array]:
    """`norm` is the LayerNorm whose gain and shift an int8 layer's activations have not had yet."""
    matrix, offsets = weight.load(), bias.load()
    if tile.dot.total != INT32:
        return [pack_panels(tile, matrix.astype(tile.dot.right, copy=False), [offsets] * HEADER_ROWS)]
    if norm is not None:
        gain, shift = (vector.load() for vector in norm.inputs[1:])
        matrix, offsets = matrix * gain, offsets + matrix @ shift
    balance = rotation.choose_balance(matrix, normalised=norm is not None)
    matrix = rotation.rotate_weight(matrix, balance)
    scales = np.maximum(np.maximum(matrix.max(1), -matrix.min(1)), rotation.SMALLEST_RANGE) / rotation.LEVELS
    matrix /= scales[:, None]
    levels = np.rint(matrix, out=matrix).astype(np.int8)
    return [balance, pack_levels(tile, levels, scales, offsets)]


def pack_levels(tile: Tile, levels: Array, scales: Array, bias: Array) -> Array:
    """Each sum starts by taking away what the offset of unsigned activations will add to it."""
    return pack_panels(tile, levels, [levels.sum(1, dtype=np.int32) * np.int32(-tile.dot.left_offset), scales, bias])


def pack_panels(tile: Tile, matrix: Array, header: list[Array]) -> Array:
    """Words as [panel][header row or step][column], padded with zeros."""
    columns, width = matrix.shape
    steps = -(-width // tile.dot.depth)
    words = np.zeros((-(-columns // tile.columns) * tile.columns, HEADER_ROWS + steps), np.int32)
    words[:columns, :HEADER_ROWS] = np.stack([row.view(np.int32) for row in header], axis=1)
    words[:columns, HEADER_ROWS:].view(matrix.dtype)[:, :width] = matrix
    return np.ascontiguousarray(words.reshape(-1, tile.columns, HEADER_ROWS + steps).transpose(0, 2, 1))
