"""The normalisations. Their statistics are never less precise than float32, so `stash_type` changes nothing."""

import functools
from collections.abc import Sequence

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Node, constant, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import with_axis
from palmtop.importers.onnx.converters.shapes import merge_axes_from
from palmtop.importers.onnx.registry import Context, as_axis, converts


def per_channel(vector: Node, x: Node) -> Node:
    """`vector`, ready to broadcast along axis 1 of `x`."""
    return ops.Reshape((vector.size, *[1] * (x.rank - 2)))(ops.Cast(x.dtype)(vector))


def _standardised(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    centred = ops.sub(x, ops.mean(x, axes))
    return ops.mul(centred, _inverse_root_mean_square(centred, axes, epsilon))


def _inverse_root_mean_square(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    return ops.div(1, ops.sqrt(ops.add(ops.mean(ops.mul(x, x), axes), epsilon)))


@converts("LayerNormalization")
def layer_normalization(
    context: Context,
    x: Node,
    gamma: Node,
    beta: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Sequence[Node]:
    """The mean and the inverse deviation are further outputs, which cost nothing unless they are read."""
    axis = as_axis(axis, x.rank)
    axes = tuple(range(axis, x.rank))
    precise = ops.Cast(FLOAT32)(x)
    mean = ops.mean(precise, axes)
    inverse_deviation = _inverse_root_mean_square(ops.sub(precise, mean), axes, epsilon)
    return _layer_norm(x, gamma, beta, axis, epsilon), mean, inverse_deviation


def _layer_norm(x: Node, gamma: Node, beta: Node | None, axis: int, epsilon: float) -> Node:
    rows = merge_axes_from(x, axis)
    ones, zeros = (ops.Broadcast(rows.shape[-1:])(constant(value, x.dtype)) for value in (1, 0))
    if axis == x.rank - 1 and all(vector.shape == ones.shape for vector in (gamma, beta or zeros)):
        return ops.LayerNorm(epsilon)(x, gamma, beta or zeros)
    scaled = ops.mul(ops.Reshape(x.shape)(ops.LayerNorm(epsilon)(rows, ones, zeros)), gamma)
    return ops.add(scaled, beta) if beta else scaled


@converts("RMSNormalization")
def rms_normalization(
    context: Context, x: Node, gamma: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    axes = tuple(range(as_axis(axis, x.rank), x.rank))
    return ops.mul(ops.Cast(gamma.dtype)(ops.mul(x, _inverse_root_mean_square(x, axes, epsilon))), gamma)


@converts("BatchNormalization")
def batch_normalization(
    context: Context,
    x: Node,
    gamma: Node,
    beta: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Node:
    if training_mode:
        raise UnsupportedError("it is in training mode; export the model after calling eval()")
    gamma, beta, mean, variance = (per_channel(vector, x) for vector in (gamma, beta, mean, variance))
    scale = ops.div(gamma, ops.sqrt(ops.add(variance, epsilon)))
    return ops.add(ops.mul(x, scale), ops.sub(beta, ops.mul(mean, scale)))


@converts("InstanceNormalization")
def instance_normalization(context: Context, x: Node, gamma: Node, beta: Node, *, epsilon: float = 1e-5) -> Node:
    standardised = _standardised(x, tuple(range(2, x.rank)), epsilon)
    return ops.add(ops.mul(standardised, per_channel(gamma, x)), per_channel(beta, x))


@converts("GroupNormalization")
def group_normalization(
    context: Context, x: Node, gamma: Node, beta: Node, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    """Gamma and beta have an element for each channel or, before opset 21, for each group."""
    require(num_groups > 0, "it has no groups")
    groups = ops.Reshape(with_axis(x.shape, 1, num_groups, x.shape[1] // num_groups))(x)
    gamma, beta = (
        ops.Reshape((num_groups, vector.size // num_groups, *[1] * (x.rank - 2)))(vector) for vector in (gamma, beta)
    )
    standardised = _standardised(groups, tuple(range(2, groups.rank)), epsilon)
    return ops.Reshape(x.shape)(ops.add(ops.mul(standardised, gamma), beta))


@converts("MeanVarianceNormalization")
def mean_variance_normalization(context: Context, x: Node, *, axes: Sequence[int] = (0, 2, 3)) -> Node:
    chosen = tuple(sorted(context.axes(axes, x.rank)))
    centred = ops.sub(x, ops.mean(x, chosen))
    return ops.div(centred, ops.add(ops.sqrt(ops.mean(ops.mul(centred, centred), chosen)), 1e-9))


@converts("LpNormalization")
def lp_normalization(context: Context, x: Node, *, axis: int = -1, p: int = 2) -> Node:
    require(p in (1, 2), f"there is no norm {p}")
    total = ops.Reduce(ops.add, (as_axis(axis, x.rank),))
    norm = total(ops.absolute(x)) if p == 1 else ops.sqrt(total(ops.mul(x, x)))
    return ops.where(ops.equal(norm, 0), constant(0, x.dtype), ops.div(x, norm))


@converts("LRN")
def local_response_normalization(
    context: Context, x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    require(size > 0, "its size is not positive")
    squares = ops.pad(ops.mul(x, x), 1, (size - 1) // 2, size // 2, constant(0, x.dtype))
    total = functools.reduce(ops.add, (ops.Slice(1, start, x.shape[1])(squares) for start in range(size)))
    return ops.mul(x, ops.power(ops.add(ops.mul(total, alpha / size), bias), -beta))
