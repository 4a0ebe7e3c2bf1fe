"""The ops of files that are already quantised."""

from typing import Any

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, DType, Node, constant, dims, ops
from palmtop.graph.node import require, require_equal
from palmtop.graph.ops.movement import repeat_each
from palmtop.importers.onnx.converters import integers
from palmtop.importers.onnx.converters.convolutions import conv_layer
from palmtop.importers.onnx.converters.integers import Quantised, as_int32
from palmtop.importers.onnx.registry import Context, as_axis, converts
from palmtop.importers.onnx.tensors import INT32, UINT8, element_type
from palmtop.importers.onnx.windows import from_image

_as_float = ops.Cast(FLOAT32)


def _broadcastable(parameter: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """Reshape a scale or zero point to broadcast to `x`. It may be per tensor, per position on `axis`, or per block."""
    if parameter.size == 1:
        return ops.Reshape(())(parameter)
    axis = as_axis(axis, x.rank)
    if block_size:
        require_equal(parameter.shape[axis], dims.ceil_div(x.shape[axis], block_size))
        return ops.Slice(axis, 0, x.shape[axis])(repeat_each(parameter, axis, block_size))
    if parameter.rank > 1:
        return parameter
    return ops.Reshape(tuple(dim if other == axis else 1 for other, dim in enumerate(x.shape)))(parameter)


def _quantised(x: Node, zero_point: Node | None, axis: int, block_size: int = 0) -> Quantised:
    return Quantised(x, _broadcastable(as_int32(zero_point), x, axis, block_size) if zero_point else constant(0, INT32))


def _round_and_saturate(scaled: Node, zero_point: Node, dtype: DType) -> Node:
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"cannot quantise to {dtype}")
    limits = np.iinfo(dtype)
    return ops.Cast(dtype)(ops.clamp(ops.add(ops.rint(scaled), _as_float(zero_point)), limits.min, limits.max))


@converts("QuantizeLinear")
def quantize(
    context: Context,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    """`saturate` concerns only 8-bit floats, which are not supported."""
    if precision and element_type(precision) != FLOAT32:
        raise UnsupportedError("it divides in another type than float32")
    zero_point = zero_point or constant(0, element_type(output_dtype) if output_dtype else UINT8)
    scaled = ops.div(_as_float(x), _broadcastable(_as_float(scale), x, axis, block_size))
    return _round_and_saturate(scaled, _broadcastable(zero_point, x, axis, block_size), zero_point.dtype)


@converts("DequantizeLinear")
def dequantize(
    context: Context,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    quantised = _quantised(x, zero_point, axis, block_size)
    result = integers.dequantise(quantised, _broadcastable(_as_float(scale), x, axis, block_size))
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    return result if dtype == FLOAT32 else ops.Cast(dtype)(result)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(context: Context, x: Node) -> tuple[Node, Node, Node]:
    low, high = (
        combine(ops.Reshape(())(ops.Reduce(combine, tuple(range(x.rank)))(x)), 0)
        for combine in (ops.minimum, ops.maximum)
    )
    scale = ops.where(ops.equal(low, high), constant(1, x.dtype), ops.div(ops.sub(high, low), 255))
    zero_point = _round_and_saturate(ops.div(ops.neg(low), scale), constant(0, UINT8), UINT8)
    return _round_and_saturate(ops.div(x, scale), zero_point, UINT8), scale, zero_point


@converts("MatMulInteger")
def matmul_integer(
    context: Context, left: Node, right: Node, left_zero_point: Node | None = None, right_zero_point: Node | None = None
) -> Node:
    if min(left.rank, right.rank) < 2:
        raise UnsupportedError("it multiplies a vector")
    return integers.matmul(context, _quantised(left, left_zero_point, -2), _quantised(right, right_zero_point, -1))


@converts("QLinearMatMul")
def quantised_matmul(
    context: Context,
    left: Node,
    left_scale: Node,
    left_zero_point: Node,
    right: Node,
    right_scale: Node,
    right_zero_point: Node,
    scale: Node,
    zero_point: Node,
) -> Node:
    product = matmul_integer(context, left, right, left_zero_point, right_zero_point)
    product_scale = ops.mul(_broadcastable(left_scale, left, -2), _broadcastable(right_scale, right, -1))
    return _requantised(product, product_scale, scale, zero_point)


@converts("ConvInteger")
def conv_integer(
    context: Context,
    x: Node,
    weight: Node,
    x_zero_point: Node | None = None,
    weight_zero_point: Node | None = None,
    **window: Any,
) -> Node:
    layer = conv_layer(x, weight, **window)
    result = integers.conv(context, layer, _quantised(x, x_zero_point, 1), _quantised(weight, weight_zero_point, 0))
    return from_image(result, x.rank)


@converts("QLinearConv")
def quantised_conv(
    context: Context,
    x: Node,
    x_scale: Node,
    x_zero_point: Node,
    weight: Node,
    weight_scale: Node,
    weight_zero_point: Node,
    scale: Node,
    zero_point: Node,
    bias: Node | None = None,
    **window: Any,
) -> Node:
    product = conv_integer(context, x, weight, x_zero_point, weight_zero_point, **window)
    product = ops.add(product, _broadcastable(bias, product, 1)) if bias else product
    product_scale = ops.mul(_broadcastable(x_scale, x, 1), _broadcastable(weight_scale, product, 1))
    return _requantised(product, product_scale, scale, zero_point)


def _requantised(product: Node, product_scale: Node, scale: Node, zero_point: Node) -> Node:
    scaled = ops.mul(_as_float(product), ops.div(product_scale, _broadcastable(scale, product, -2)))
    return _round_and_saturate(scaled, _broadcastable(zero_point, product, -2), zero_point.dtype)
