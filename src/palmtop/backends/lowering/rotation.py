"""Smoothing and Hadamard rotation, which make int8 activations accurate.

A transformer's activations have a few huge channels, and one scale for a whole row would round the others away. Two
changes prevent that, and neither alters the layer's product. Smoothing multiplies each channel of the activations by a
scale, and divides the weights by it. Rotation multiplies both by the same Hadamard matrix, which spreads each large
value over a whole block of channels.
"""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from palmtop.backends.lowering import magnitudes
from palmtop.graph import Array, ops

BLOCK = 128
"""The number of channels that are rotated together."""
MIN_BLOCK = 16
MAX_QUANTISED = 127
"""The quantised value that the largest magnitude in a row is mapped to."""
MIN_RANGE = 1e-30
"""Stands in for the largest magnitude in a row of zeros, to avoid dividing by zero."""


class RotatedLayer(NamedTuple):
    smoothing: Array  # two rows: the scale that each channel of the input is multiplied by, and the offset then added
    weight: Array
    bias: Array


def padded(width: int) -> int:
    """Return a row's length after rotation: whole blocks, then the smallest power of two that holds the rest."""
    whole, rest = divmod(width, BLOCK)
    return whole * BLOCK + (max(1 << (rest - 1).bit_length(), MIN_BLOCK) if rest else 0)


def rotate_layer(
    weight: Array, bias: Array, norm: tuple[Array, Array] | None, calibration: ops.Calibration | None
) -> RotatedLayer:
    """Return the layer that gives the same results from smoothed and rotated activations.

    `norm` is the gamma and beta of a LayerNorm that have not yet been applied to the activations. With a calibration,
    the smoothing applies them and subtracts each channel's mean. Without one, they are folded into the weights.
    """
    if calibration:
        gamma, beta = norm or (np.ones_like(calibration.mean), np.zeros_like(calibration.mean))
        scales = _smoothing_scales(weight, magnitudes.measured(calibration.std))
        affine = np.pad(np.stack([gamma, beta - calibration.mean]), [(0, 0), (0, len(scales) - len(gamma))])
        return RotatedLayer(scales * affine, _rotate_weight(weight, scales), bias + weight @ calibration.mean)
    if norm is None:
        scales = _smoothing_scales(weight, magnitudes.guess_from_weights(weight))
    else:
        gamma, beta = norm
        bias = bias + weight @ beta
        weight = weight * gamma
        scales = _smoothing_scales(weight, magnitudes.guess_from_norm(gamma, beta))
    return RotatedLayer(np.stack([scales, np.zeros_like(scales)]), _rotate_weight(weight, scales), bias)


def _smoothing_scales(weight: Array, activations: Array) -> Array:
    """Return what each channel of the activations is multiplied by, and of the weights divided by, before rotation.

    `activations` says how large each of their channels is, relative to the others. Rounding errors on either side are
    magnified by the other, so their sum is smallest when both sides are equally large. The signs are random, so that
    rotation does not gather an offset that is common to all channels into one.
    """
    length = padded(weight.shape[1])
    scales = np.where(np.random.RandomState(0).rand(length) < 0.5, -1, 1) / np.sqrt(_block_sizes(length))
    norms = np.sqrt(np.einsum("nk,nk->k", weight, weight))
    scales[: len(norms)] *= np.sqrt(np.maximum(norms / max(norms.mean(), MIN_RANGE), 1e-4) / activations)
    return np.asarray(scales, np.float32)


def _rotate_weight(weight: Array, scales: Array) -> Array:
    """Return the weight whose product with smoothed, rotated activations equals that of `weight` with plain ones."""
    length = len(scales)
    rotated = np.zeros((len(weight), length), np.float32)
    np.divide(weight, (scales * _block_sizes(length))[: weight.shape[1]], out=rotated[:, : weight.shape[1]])
    for start in range(0, length, BLOCK):
        block = rotated[:, start : start + BLOCK]
        block[...] = block @ _hadamard(block.shape[1])
    return rotated


@cache
def _hadamard(size: int) -> Array:
    return reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * (size.bit_length() - 1))


def _block_sizes(length: int) -> Array:
    """Return, for each channel, the size of the block that it is rotated in."""
    return np.where(np.arange(length) < length // BLOCK * BLOCK, BLOCK, length % BLOCK).astype(np.float32)
