"""Emits WebNN's layers, matrix products and pools. Images stay channels-last, which every browser takes."""

from functools import partial
from typing import Any

import numpy as np

from palmtop.backends.operands import merge_broadcast_axes
from palmtop.backends.web.webnn.builder import WebNnBuilder
from palmtop.backends.web.webnn.operands import INT8, LAZY, Stored, call, cast, leaf
from palmtop.graph import FLOAT32, Array, Dim, Node, Shape, dims, ops
from palmtop.passes.legalize.channels_first import fixed_padding
from palmtop.passes.legalize.low_precision import quantise_rows
from palmtop.passes.matching import is_small

_Padding = list[tuple[Dim, Dim]]  # before and after, for the vertical and then the horizontal axis
_NO_PADDING: _Padding = [(0, 0), (0, 0)]


def layer(build: WebNnBuilder, node: Node, op: ops.WeightedLayer) -> Node:
    """WebNN multiplies only floats. A quantised layer's sums are exact in them: see `split_inexact_layer`."""
    x, weight, bias = build.operands_of(node)
    if x.dtype.kind == "f":
        quantises = build.precision == "int8" and x.dtype == FLOAT32 and not is_small(weight)
        return _multiply(node, x, weight, bias, quantises=quantises)
    zeros = leaf(Stored(partial(np.zeros, dims.concrete(bias.shape, {}))), FLOAT32, bias.shape)
    sums = cast(_multiply(node, cast(x, FLOAT32), weight, zeros, quantises=False), bias.dtype)
    return call("add", node.shape, a=LAZY.reshape(sums, node.shape), b=bias)


def _multiply(node: Node, x: Node, weight: Node, bias: Node, *, quantises: bool) -> Node:
    """Emit a layer on floats. With `quantises`, its weight is stored in int8."""
    op = node.op
    if isinstance(op, ops.Linear) and x.rank == 4:
        # As a 1x1 convolution, it lets an image stay in whichever layout the device gives convolutions.
        op = ops.Conv(window=ops.Window(*map(ops.WindowAxis, x.shape[1:3])))
        weight = LAZY.reshape(weight, (weight.shape[0], 1, 1, weight.shape[1]))
    if not isinstance(op, ops.Conv):
        rows = dims.product(x.shape[:-1])
        left, right = LAZY.reshape(x, (rows, x.shape[-1])), _float_weight(weight, quantises)
        return call("gemm", (rows, weight.shape[0]), a=left, b=right, options={"c": bias, "bTranspose": True})

    is_depthwise = op.groups > 1 and weight.shape[3] == 1
    if is_depthwise:
        transposed = LAZY.transpose(weight, weight.shape, (3, 1, 2, 0))
        weight = LAZY.reshape(transposed, (1, *weight.shape[1:3], weight.shape[0]))
    # A depthwise layer has few weights, and each matters too much to round.
    weight = _float_weight(weight, quantises and not is_depthwise)
    padding = _padding(op.window, x.shape)
    if op.padding:  # WebNN's own padding is always zero
        x = _pad(x, padding, op.padding)
        padding = _NO_PADDING
    options = {
        "bias": bias,
        "inputLayout": "nhwc",
        "filterLayout": "ihwo" if is_depthwise else "ohwi",
        "groups": op.groups,
        "dilations": [axis.dilation for axis in op.window],
        "padding": [side for sides in padding for side in sides],
    }
    return _call_windowed("conv2d", node, op.window, padding, options, input=x, filter=weight)


def pool(build: WebNnBuilder, node: Node, op: ops.Pool) -> Node:
    """WebNN has no sum pool, so that is an average pool times the kernel size."""
    pooled = max_or_average_pool(build, node, op)
    if op.combine != ops.add:
        return pooled
    kernel_size = leaf(Stored(lambda: np.array(op.window.kernel_size)), pooled.dtype, ())
    return call("mul", pooled.shape, a=pooled, b=kernel_size)


def max_or_average_pool(build: WebNnBuilder, node: Node, op: ops.Pool) -> Node:
    """Emit the maximum of each window or, for a sum pool, its mean with the padding counted.

    The image is padded first, because Chromium averages wrongly where a window overhangs the image.
    """
    (x,) = build.operands_of(node)
    x = _pad(x, _padding(op.window, x.shape), op.padding(x.dtype))
    method = "averagePool2d" if op.combine == ops.add else "maxPool2d"
    options = {"windowDimensions": [axis.kernel_size for axis in op.window], "layout": "nhwc"}
    return _call_windowed(method, node, op.window, _NO_PADDING, options, input=x)


def matmul(build: WebNnBuilder, node: Node, op: ops.MatMul) -> Node:
    left, right = build.operands_of(node)
    batches = node.shape[:-2], left.shape[:-2], right.shape[:-2]
    batch, left_batch, right_batch = merge_broadcast_axes(LAZY.max_rank - 2, *batches)
    left = LAZY.reshape(left, (*left_batch, *left.shape[-2:]))
    right = LAZY.reshape(right, (*right_batch, *right.shape[-2:]))
    return call("matmul", (*batch, *node.shape[-2:]), a=left, b=right)


def _float_weight(weight: Node, quantises: bool) -> Node:
    """Return a weight as floats. One that is int8, or that `quantises` makes so, is expanded in the graph."""
    if not isinstance(weight.op, Stored) or not (quantises or weight.dtype == INT8):
        return cast(weight, FLOAT32) if weight.dtype == INT8 else weight
    read, shape = weight.op.read, dims.concrete(weight.shape, {})

    def values_and_scales() -> tuple[Array, Array]:
        rows = read().reshape(shape[0], -1)
        return quantise_rows(rows, 127) if quantises else (rows, np.ones(len(rows)))

    one_per_row: Shape = (shape[0], *[1] * (len(shape) - 1))
    values = leaf(Stored(lambda: values_and_scales()[0]), INT8, shape)
    scales = leaf(Stored(lambda: values_and_scales()[1]), FLOAT32, one_per_row)
    zero_points = leaf(Stored(partial(np.zeros, shape[0])), INT8, one_per_row)
    return call("dequantizeLinear", shape, FLOAT32, input=values, scale=scales, zeroPoint=zero_points)


def _padding(window: ops.Window, image: Shape) -> _Padding:
    """Prefer a padding that is the same at every size."""
    padding = []
    for window_axis, length in zip(window, image[1:3], strict=True):
        after = fixed_padding(window_axis, length)
        padding.append((window_axis.pad_before, window_axis.pad_after(length) if after is None else after))
    return padding


def _pad(x: Node, padding: _Padding, value: float) -> Node:
    before, after = zip((0, 0), *padding, (0, 0), strict=True)
    shape = tuple(map(sum, zip(x.shape, before, after, strict=True)))
    if shape == x.shape:
        return x
    return call("pad", shape, if_empty=value, input=x, before=before, after=after, options={"value": float(value)})


def _call_windowed(
    method: str, node: Node, window: ops.Window, padding: _Padding, options: dict[str, Any], **operands: Node
) -> Node:
    """Call a convolution or a pool. WebNN computes every window that fits, so any beyond the node's are cut off."""
    output_sizes = (
        (length + sum(sides) - window_axis.input_span(1)) // window_axis.stride + 1
        for window_axis, length, sides in zip(window, operands["input"].shape[1:3], padding, strict=True)
    )
    options = options | {"strides": [window_axis.stride for window_axis in window]}
    arguments: dict[str, Any] = {**operands, "options": options}
    result = call(method, (node.shape[0], *output_sizes, node.shape[3]), **arguments)
    for axis in (1, 2):
        if result.shape[axis] != node.shape[axis]:
            result = LAZY.slice(result, result.shape, ops.Slice(axis, 0, node.shape[axis]))
    return result
