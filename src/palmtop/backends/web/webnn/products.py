"""Layers, matrix products and pools. Images stay channels-last, which every browser takes."""

from functools import partial
from typing import Any

import numpy as np

from palmtop.backends.web.webnn.operands import AXES, INT8, Stored, call, cast, leaf, shaped, sliced, transposed
from palmtop.graph import FLOAT32, Array, Dim, Node, Shape, dims, ops
from palmtop.passes.legalize.halves import round_rows
from palmtop.passes.legalize.planar import fixed_padding
from palmtop.passes.matching import is_small


def layer(node: Node, x: Node, weight: Node, bias: Node, *, in_int8: bool) -> Node:
    if x.dtype.kind != "f":  # WebNN multiplies only floats, which hold whole sums exactly up to 2 ** 24
        zeros = leaf(Stored(partial(np.zeros, dims.concrete(bias.shape, {}))), FLOAT32, bias.shape)
        total = cast(_multiply(node, cast(x, FLOAT32), weight, zeros, in_int8=False), bias.dtype)
        return call("add", node.shape, a=shaped(total, node.shape), b=bias)
    return _multiply(node, x, weight, bias, in_int8=in_int8 and x.dtype == FLOAT32 and not is_small(weight))


def _multiply(node: Node, x: Node, weight: Node, bias: Node, *, in_int8: bool) -> Node:
    op = node.op
    if isinstance(op, ops.Linear) and x.rank == 4:  # An image stays in whichever layout the device gives convolutions.
        op = ops.Conv(window=ops.Window(*map(ops.WindowAxis, x.shape[1:3])))
        weight = shaped(weight, (weight.shape[0], 1, 1, weight.shape[1]))
    if not isinstance(op, ops.Conv):
        rows = dims.product(x.shape[:-1])
        left, options = shaped(x, (rows, x.shape[-1])), {"c": bias, "bTranspose": True}
        return call("gemm", (rows, weight.shape[0]), a=left, b=_in_floats(weight, in_int8), options=options)

    is_depthwise = op.groups > 1 and weight.shape[3] == 1
    if is_depthwise:  # few weights, each of which counts for much, so they are never rounded
        weight = shaped(transposed(weight, (3, 1, 2, 0)), (1, *weight.shape[1:3], weight.shape[0]))
    weight = _in_floats(weight, in_int8 and not is_depthwise)
    borders = _borders(op.window, x.shape)
    options = {"bias": bias, "inputLayout": "nhwc", "filterLayout": "ihwo" if is_depthwise else "ohwi"}
    options |= {"groups": op.groups, "dilations": [slide.dilation for slide in op.window]}
    if op.padding:
        x, borders = _padded(x, borders, op.padding), [(0, 0)] * 2
    options["padding"] = [side for sides in borders for side in sides]
    return _slide("conv2d", node, op.window, x, borders, options, filter=weight)


def pool(node: Node, op: ops.Pool, x: Node) -> Node:
    """The largest of each window, or the mean with the padding counted.

    The padding is spelled out, because Chromium averages wrongly where a window overhangs the image.
    """
    x = _padded(x, _borders(op.window, x.shape), op.padding(x.dtype))
    options = {"windowDimensions": [slide.kernel_size for slide in op.window], "layout": "nhwc"}
    return _slide("averagePool2d" if op.combine == ops.add else "maxPool2d", node, op.window, x, [(0, 0)] * 2, options)


def matmul(node: Node, left: Node, right: Node) -> Node:
    batches = node.shape[:-2], left.shape[:-2], right.shape[:-2]
    whole, ours, theirs = AXES._replace(most=AXES.most - 2).merged(*batches)
    a, b = shaped(left, (*ours, *left.shape[-2:])), shaped(right, (*theirs, *right.shape[-2:]))
    return call("matmul", (*whole, *node.shape[-2:]), a=a, b=b)


def _in_floats(weight: Node, rounds: bool) -> Node:
    """A weight that is stored in int8 is expanded in the graph."""
    if not isinstance(stored := weight.op, Stored) or not (rounds or weight.dtype == INT8):
        return cast(weight, FLOAT32) if weight.dtype == INT8 else weight
    shape = dims.concrete(weight.shape, {})

    def part(which: int) -> Array:
        rows = stored.read().reshape(shape[0], -1)
        return (round_rows(rows, 127) if rounds else (rows, np.ones(len(rows))))[which]

    each_row: Shape = (shape[0], *[1] * (len(shape) - 1))
    steps, scales = leaf(Stored(partial(part, 0)), INT8, shape), leaf(Stored(partial(part, 1)), FLOAT32, each_row)
    zeros = leaf(Stored(partial(np.zeros, shape[0])), INT8, each_row)
    return call("dequantizeLinear", shape, FLOAT32, input=steps, scale=scales, zeroPoint=zeros)


def _borders(window: ops.Window, image: Shape) -> list[tuple[Dim, Dim]]:
    return [
        (slide.pad_before, slide.pad_after(length) if (after := fixed_padding(slide, length)) is None else after)
        for slide, length in zip(window, image[1:3], strict=True)
    ]


def _padded(x: Node, borders: list[tuple[Dim, Dim]], value: float) -> Node:
    before, after = zip((0, 0), *borders, (0, 0), strict=True)
    if (shape := tuple(map(sum, zip(x.shape, before, after, strict=True)))) == x.shape:
        return x
    return call("pad", shape, None, value, input=x, before=before, after=after, options={"value": float(value)})


def _slide(
    method: str,
    node: Node,
    window: ops.Window,
    x: Node,
    borders: list[tuple[Dim, Dim]],
    options: dict[str, Any],
    **operands: Node,
) -> Node:
    """WebNN gives every place that fits, so any that the window does not have are cut off."""
    fitting = (
        (length + sum(sides) - slide.input_span(1)) // slide.stride + 1
        for slide, length, sides in zip(window, x.shape[1:3], borders, strict=True)
    )
    options = options | {"strides": [slide.stride for slide in window]}
    result = call(method, (node.shape[0], *fitting, node.shape[3]), input=x, **operands, options=options)
    for axis in (1, 2):
        if result.shape[axis] != node.shape[axis]:
            result = sliced(result, axis, 0, node.shape[axis])
    return result
