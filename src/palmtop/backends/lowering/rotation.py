"""The change of basis that makes int8 accurate.

A transformer's activations have a few huge channels, and one scale for a row would round the others away.
Multiplying activations and weights by the same Hadamard matrix leaves their product unchanged and spreads each
large value over a whole block.
"""

from functools import cache, reduce

import numpy as np

from palmtop.backends.lowering import magnitudes
from palmtop.graph import Array, ops

BLOCK = 128
SMALLEST_BLOCK = 16
LEVELS = 127
SMALLEST_RANGE = 1e-30
"""Stands in for the largest value of a row of zeros."""


def padded(width: int) -> int:
    """A row's length after rotation: whole blocks, then the smallest power of two that holds the rest."""
    whole, rest = divmod(width, BLOCK)
    return whole * BLOCK + (max(1 << (rest - 1).bit_length(), SMALLEST_BLOCK) if rest else 0)


def choose_balance(weight: Array, activations: Array) -> Array:
    """What each channel of the activations is multiplied by, and of the weights divided by, before rotation.

    `activations` says how large each of their channels is, relative to the others. Rounding errors on either
    side are magnified by the other, so their sum is least when both sides are equally large. Signs are scrambled so
    that an offset common to all channels does not pile up in one.
    """
    length = padded(weight.shape[1])
    balance = np.where(np.random.RandomState(0).rand(length) < 0.5, -1, 1) / np.sqrt(_block_sizes(length))
    norms = np.sqrt(np.einsum("nk,nk->k", weight, weight))
    balance[: len(norms)] *= np.sqrt(np.maximum(norms / max(norms.mean(), SMALLEST_RANGE), 1e-4) / activations)
    return np.asarray(balance, np.float32)


def rotate_layer(
    matrix: Array, bias: Array, norm: tuple[Array, Array] | None, calibration: ops.Calibration | None
) -> tuple[Array, Array, Array]:
    """What the activations are multiplied by and then moved by, as two rows, and the new matrix and bias."""
    if calibration:
        gain, shift = norm or (np.ones_like(calibration.mean), np.zeros_like(calibration.mean))
        balance = choose_balance(matrix, magnitudes.measured(calibration.std))
        moves = np.pad(np.stack([gain, shift - calibration.mean]), [(0, 0), (0, len(balance) - len(gain))])
        return balance * moves, rotate_weight(matrix, balance), bias + matrix @ calibration.mean
    if norm is None:
        balance = choose_balance(matrix, magnitudes.guess_from_weights(matrix))
    else:
        matrix, bias = matrix * norm[0], bias + matrix @ norm[1]
        balance = choose_balance(matrix, magnitudes.guess_from_norm(*norm))
    return np.stack([balance, np.zeros_like(balance)]), rotate_weight(matrix, balance), bias


def rotate_weight(weight: Array, balance: Array) -> Array:
    """The weight whose product with balanced, rotated activations is that of `weight` with the plain ones."""
    length = len(balance)
    scaled = np.zeros((len(weight), length), np.float32)
    np.divide(weight, (balance * _block_sizes(length))[: weight.shape[1]], out=scaled[:, : weight.shape[1]])
    for start in range(0, length, BLOCK):
        block = scaled[:, start : start + BLOCK]
        block[...] = block @ _hadamard(block.shape[1])
    return scaled


@cache
def _hadamard(size: int) -> Array:
    return reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * (size.bit_length() - 1))


def _block_sizes(length: int) -> Array:
    return np.where(np.arange(length) < length // BLOCK * BLOCK, BLOCK, length % BLOCK).astype(np.float32)
