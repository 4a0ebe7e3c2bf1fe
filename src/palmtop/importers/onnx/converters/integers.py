"""Products of 8-bit tensors that have zero points, built from layers that multiply uint8 by int8.

With zero points `a` and `b`, `(x - a) @ (w - b)` is `x @ w - a * sum(w - b) - b * sum(x)`. The last two terms are
pointwise ops after the layer. For constant zero points the first is folded into the bias, and for symmetric weights the
second is zero.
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

MAX_DEPTH = 2**31 // 255**2
"""A longer sum of 8-bit products could overflow 32 bits.

ONNX's integer ops are allowed to overflow. A product of dequantised floats is not, so a deeper one stays in floats.
"""

as_int32 = ops.Cast(INT32)


class Quantised(NamedTuple):
    """Quantised values and their zero point, standing for `values - zero`. `zero` is int32, and broadcasts."""

    values: Node
    zero: Node

    def centred(self) -> Node:
        return ops.sub(as_int32(self.values), self.zero)

    def in_type(self, dtype: DType) -> "Quantised":
        """The same numbers as int8 or uint8. Flipping the top bit shifts the values and the zero point by 128."""
        require(self.values.dtype in (INT8, UINT8), f"an integer product does not take {self.values.dtype}")
        if self.values.dtype == dtype:
            return self
        values = ops.bit_xor(ops.Cast(dtype)(self.values), 128 if dtype == UINT8 else -128)
        return Quantised(values, ops.add(self.zero, 128 if dtype == UINT8 else -128))


def dequantise(x: Quantised, scale: Node) -> Node:
    return ops.mul(ops.Cast(FLOAT32)(x.centred()), scale)


def as_dequantised(node: Node) -> tuple[Quantised, Node] | None:
    """If `dequantise` made `node` from 8-bit values, return them and their scale. It may have been transposed since."""
    if node.op == ops.Transpose((1, 0)):
        found = as_dequantised(node.inputs[0])
        if not found:
            return None
        quantised, scale = found
        values, zero, scale = (node.op(x) if x.rank else x for x in (quantised.values, quantised.zero, scale))
        return Quantised(values, zero), scale
    if node.op != ops.mul or node.inputs[0].op != ops.Cast(FLOAT32):
        return None
    as_float, scale = node.inputs
    (centred,) = as_float.inputs
    if centred.op != ops.sub or centred.inputs[0].op != as_int32:
        return None
    widened, zero = centred.inputs
    (values,) = widened.inputs
    fits = values.shape == node.shape and all(x.rank in (0, node.rank) for x in (zero, scale))
    return (Quantised(values, zero), scale) if fits and values.dtype in (INT8, UINT8) else None


def matmul(context: Context, left: Quantised, right: Quantised) -> Node:
    """The matrix product, in int32. Zero points may vary by row on the left and by column on the right."""
    x, matrix = left.in_type(UINT8), right.in_type(INT8)
    weight = context.as_constant(ops.Transpose((1, 0))(matrix.values)) if matrix.values.rank == 2 else None
    if weight is None:
        return ops.matmul(left.centred(), right.centred())
    product = ops.Linear()(x.values, weight, zeros(weight.shape[:1], INT32), name=context.name)
    row_sums = ops.Reduce(ops.add, (product.rank - 1,))(as_int32(x.values))
    return _apply_zero_points(context, product, x.zero, Quantised(weight, matrix.zero), lambda: row_sums)


def conv(context: Context, layer: ops.Conv, x: Quantised, weight: Quantised) -> Node:
    """The convolution, in int32, of channels-first operands. The result is channels-last. `x` has one zero point."""
    x, weight = x.in_type(UINT8), weight.in_type(INT8)
    image, filters = as_image(x.values), as_image(weight.values)
    zero = ops.Reshape(())(x.zero)
    padding = context.try_value(zero)
    if padding is not None:
        layer = replace(layer, padding=int(padding))
    else:  # The zero point is known only at run time, so the image is padded explicitly.
        for axis, window_axis in enumerate(layer.window, 1):
            image = ops.pad(
                image, axis, window_axis.pad_before, window_axis.pad_after(image.shape[axis]), ops.Cast(UINT8)(zero)
            )
        layer = replace(layer, window=ops.Window(*(window_axis._replace(pad_before=0) for window_axis in layer.window)))
    product = layer(image, filters, zeros(filters.shape[:1], INT32), name=context.name)

    def window_sums() -> Node:
        ones = ops.bit_or(zeros((layer.groups, *filters.shape[1:]), INT8), 1)
        sums = layer(image, ones, zeros([layer.groups], INT32), name=context.name)
        return sums if layer.groups == 1 else repeat_each(sums, 3, filters.shape[0] // layer.groups)

    return _apply_zero_points(context, product, zero, Quantised(filters, weight.zero), window_sums)


def _apply_zero_points(
    context: Context, product: Node, x_zero_point: Node, weight: Quantised, sums: Callable[[], Node]
) -> Node:
    """Subtract the two terms of the zero points from the raw product `x @ w`.

    `weight` has a row for each channel of the product. `sums` builds `sum(x)`, over the elements that each result read,
    and is called only if that term is needed.
    """
    columns, depth = weight.values.shape[0], dims.product(weight.values.shape[1:])
    zero = ops.Reshape((weight.zero.size,))(weight.zero)
    totals = ops.Reduce(ops.add, (1,))(as_int32(ops.Reshape((columns, depth))(weight.values)))
    centred_totals = ops.sub(ops.Reshape((columns,))(totals), ops.mul(zero, as_int32(ops.Size(depth)())))
    result = ops.sub(product, ops.mul(x_zero_point, centred_totals))
    known = context.try_value(zero)
    return result if known is not None and not known.any() else ops.sub(result, ops.mul(sums(), zero))


def dequantised_matmul(context: Context, left: Node, right: Node) -> Node | None:
    """The product of two dequantised operands, done in integers and scaled afterwards. None if that is not possible."""
    if right.rank != 2:
        return None
    found = _integer_operands(left, right, channel_axis=1, depth=right.shape[0])
    if not found:
        return None
    x, weight, scale = found
    return ops.mul(ops.Cast(FLOAT32)(matmul(context, x, weight)), scale) if context.as_constant(weight.values) else None


def dequantised_conv(context: Context, layer: ops.Conv, image: Node, filters: Node) -> Node | None:
    """The same as `dequantised_matmul`, for a convolution."""
    found = _integer_operands(image, filters, channel_axis=0, depth=dims.product(filters.shape[1:]))
    if not found:
        return None
    x, weight, scale = found
    return ops.mul(ops.Cast(FLOAT32)(conv(context, layer, x, weight)), scale)


def _integer_operands(x: Node, weight: Node, channel_axis: int, depth: Dim) -> tuple[Quantised, Quantised, Node] | None:
    """The quantised values behind `x` and `weight`, and the scale of their product.

    Returns None unless `x` is quantised per tensor, and `weight` per tensor or per output channel.
    """
    left, right = as_dequantised(x), as_dequantised(weight)
    if not left or not right or not dims.at_most(depth, MAX_DEPTH):
        return None
    quantised_x, x_scale = left
    quantised_weight, weight_scale = right
    if quantised_x.zero.size != 1 or x_scale.size != 1:
        return None
    for parameter in quantised_weight.zero, weight_scale:
        if parameter.rank and parameter.size != parameter.shape[channel_axis]:
            return None
    scale = ops.mul(ops.Reshape(())(x_scale), ops.Reshape((weight_scale.size,))(weight_scale))
    return quantised_x, quantised_weight, scale
