"""Products of 8-bit tensors with zero points, on layers that multiply uint8 by int8.

`(x - a) @ (w - b)` is `x @ w - a * sum(w - b) - b * sum(x)`. The last two terms are pointwise ops after the layer: for
constant zero points the first joins its bias, and for symmetric weights the second vanishes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from palmtop.graph import FLOAT32, Dim, DType, Node, dims, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import repeat_each
from palmtop.importers.onnx.registry import Context
from palmtop.importers.onnx.tensors import INT8, INT32, UINT8
from palmtop.importers.onnx.windows import as_image, zeros

DEEPEST = 2**31 // 255**2
"""A longer sum of products could overflow 32 bits. The integer ops allow that, and products of floats do not."""

widened = ops.Cast(INT32)


class Quantised(NamedTuple):
    """`values - zero`. The zero point is int32 and broadcasts to the values."""

    values: Node
    zero: Node

    def centred(self) -> Node:
        return ops.sub(widened(self.values), self.zero)

    def in_type(self, dtype: DType) -> "Quantised":
        """The same numbers in the other signedness: flipping the top bit shifts by 128."""
        require(self.values.dtype in (INT8, UINT8), f"an integer product does not take {self.values.dtype}")
        if self.values.dtype == dtype:
            return self
        values = ops.bit_xor(ops.Cast(dtype)(self.values), 128 if dtype == UINT8 else -128)
        return Quantised(values, ops.add(self.zero, 128 if dtype == UINT8 else -128))


def dequantise(x: Quantised, scale: Node) -> Node:
    return ops.mul(ops.Cast(FLOAT32)(x.centred()), scale)


def as_dequantised(node: Node) -> tuple[Quantised, Node] | None:
    """What `dequantise` made `node` from, if that was 8-bit. It may have been transposed since."""
    if node.op == ops.Transpose((1, 0)) and (found := as_dequantised(node.inputs[0])):
        values, zero, scale = (node.op(x) if x.rank else x for x in (*found[0], found[1]))
        return Quantised(values, zero), scale
    if node.op != ops.mul or node.inputs[0].op != ops.Cast(FLOAT32):
        return None
    (centred,), scale = node.inputs[0].inputs, node.inputs[1]
    if centred.op != ops.sub or centred.inputs[0].op != widened:
        return None
    (values,), zero = centred.inputs[0].inputs, centred.inputs[1]
    fits = values.shape == node.shape and all(x.rank in (0, node.rank) for x in (zero, scale))
    return (Quantised(values, zero), scale) if fits and values.dtype in (INT8, UINT8) else None


def matmul(context: Context, left: Quantised, right: Quantised) -> Node:
    """In int32. Zero points may vary by row on the left and by column on the right."""
    x, matrix = left.in_type(UINT8), right.in_type(INT8)
    weight = context.as_constant(ops.Transpose((1, 0))(matrix.values)) if matrix.values.rank == 2 else None
    if weight is None:
        return ops.matmul(left.centred(), right.centred())
    product = ops.Linear()(x.values, weight, zeros(weight.shape[:1], INT32), name=context.name)
    row_sums = ops.Reduce(ops.add, (product.rank - 1,))(widened(x.values))
    return _corrected(context, product, x.zero, Quantised(weight, matrix.zero), lambda: row_sums)


def conv(context: Context, layer: ops.Conv, x: Quantised, weight: Quantised) -> Node:
    """In int32, from channels-first operands to a channels-last result. `x` has one zero point."""
    x, weight = x.in_type(UINT8), weight.in_type(INT8)
    image, filters, zero = as_image(x.values), as_image(weight.values), ops.Reshape(())(x.zero)
    if (padding := context.known(zero)) is not None:
        layer = replace(layer, padding=int(padding))
    else:
        for axis, slide in enumerate(layer.window, 1):
            image = ops.pad(image, axis, slide.pad_before, slide.pad_after(image.shape[axis]), ops.Cast(UINT8)(zero))
        layer = replace(layer, window=ops.Window(*(slide._replace(pad_before=0) for slide in layer.window)))
    product = layer(image, filters, zeros(filters.shape[:1], INT32), name=context.name)

    def window_sums() -> Node:
        ones = ops.bit_or(zeros((layer.groups, *filters.shape[1:]), INT8), 1)
        sums = layer(image, ones, zeros([layer.groups], INT32), name=context.name)
        return sums if layer.groups == 1 else repeat_each(sums, 3, filters.shape[0] // layer.groups)

    return _corrected(context, product, zero, Quantised(filters, weight.zero), window_sums)


def _corrected(context: Context, product: Node, x_zero: Node, weight: Quantised, sums: Callable[[], Node]) -> Node:
    """`weight` has a row for each channel of the product. `sums` adds up the elements of x that each one read."""
    columns, depth = weight.values.shape[0], dims.product(weight.values.shape[1:])
    zero = ops.Reshape((weight.zero.size,))(weight.zero)
    totals = ops.Reduce(ops.add, (1,))(widened(ops.Reshape((columns, depth))(weight.values)))
    centred_totals = ops.sub(ops.Reshape((columns,))(totals), ops.mul(zero, widened(ops.Size(depth)())))
    result = ops.sub(product, ops.mul(x_zero, centred_totals))
    known = context.known(zero)
    return result if known is not None and not known.any() else ops.sub(result, ops.mul(sums(), zero))


def dequantised_matmul(context: Context, left: Node, right: Node) -> Node | None:
    """The product of two dequantised operands, if it can be done in integers and scaled afterwards."""
    if right.rank != 2 or not (found := _both(left, right, channel_axis=1, depth=right.shape[0])):
        return None
    x, weight, scale = found
    return ops.mul(ops.Cast(FLOAT32)(matmul(context, x, weight)), scale) if context.as_constant(weight.values) else None


def dequantised_conv(context: Context, layer: ops.Conv, image: Node, filters: Node) -> Node | None:
    if not (found := _both(image, filters, channel_axis=0, depth=dims.product(filters.shape[1:]))):
        return None
    x, weight, scale = found
    return ops.mul(ops.Cast(FLOAT32)(conv(context, layer, x, weight)), scale)


def _both(x: Node, weight: Node, channel_axis: int, depth: Dim) -> tuple[Quantised, Quantised, Node] | None:
    """The integer operands and the product's scale, unless a scale or zero point varies along what is summed."""
    left, right = as_dequantised(x), as_dequantised(weight)
    if not left or not right or not dims.at_most(depth, DEEPEST) or any(v.size != 1 for v in (left[0].zero, left[1])):
        return None
    if any(v.rank and v.size != v.shape[channel_axis] for v in (right[0].zero, right[1])):
        return None
    scale = ops.mul(ops.Reshape(())(left[1]), ops.Reshape((right[1].size,))(right[1]))
    return left[0], right[0], scale
