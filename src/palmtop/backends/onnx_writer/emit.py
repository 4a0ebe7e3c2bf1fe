"""Emits the ONNX nodes for each op, in the patterns that ONNX Runtime and OpenVINO fuse."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from palmtop.backends.onnx_writer.builder import OnnxBuilder
from palmtop.graph import BOOL, Node, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.legalize import OpKey, idioms
from palmtop.passes.legalize.channels_first import ChannelsFirst
from palmtop.passes.legalize.scalars import truncating_div
from palmtop.passes.matching import matching_axes, uniform

Emitter: TypeAlias = Callable[[OnnxBuilder, Node, Any], ir.Value]
"""Takes the builder, a node and the node's op."""

_OP_TYPES: Mapping[OpKey, str] = {
    ops.add: "Add", ops.sub: "Sub", ops.mul: "Mul", ops.div: "Div", truncating_div: "Div", ops.maximum: "Max",
    ops.minimum: "Min", ops.power: "Pow", ops.neg: "Neg", ops.absolute: "Abs", ops.floor: "Floor", ops.rint: "Round",
    ops.sqrt: "Sqrt", ops.exp: "Exp", ops.log: "Log", ops.tanh: "Tanh", ops.sin: "Sin", ops.cos: "Cos", ops.erf: "Erf",
    ops.equal: "Equal", ops.less: "Less", ops.less_equal: "LessOrEqual", ops.where: "Where", ops.matmul: "MatMul",
    idioms.relu: "Relu", idioms.sigmoid: "Sigmoid", idioms.hard_swish: "HardSwish",
}  # fmt: skip
"""The ops that ONNX has with the same operands and no attributes."""

_LOGIC: Mapping[OpKey, str] = {ops.bit_and: "And", ops.bit_or: "Or", ops.bit_xor: "Xor", ops.bit_not: "Not"}
_REDUCTIONS = {ops.add: "ReduceSum", ops.mul: "ReduceProd", ops.maximum: "ReduceMax", ops.minimum: "ReduceMin"}


def _logic(build: OnnxBuilder, node: Node, op: ops.Elementwise) -> ir.Value:
    return build.op(_LOGIC[op] if node.dtype == BOOL else f"Bitwise{_LOGIC[op]}", *node.inputs)


def _gelu(build: OnnxBuilder, node: Node, op: ops.Gelu) -> ir.Value:
    return build.op("Gelu", *node.inputs, approximate="tanh" if op.approximate else "none")


def _clip(build: OnnxBuilder, node: Node, op: idioms.Clip) -> ir.Value:
    return build.op("Clip", *node.inputs, build.literal(op.low, node.dtype), build.literal(op.high, node.dtype))


def _iota(build: OnnxBuilder, node: Node, op: ops.Iota) -> ir.Value:
    return build.op("Range", build.literal(0), build.scalar(op.length), build.literal(1))


def _reshape(build: OnnxBuilder, node: Node, op: ops.Reshape) -> ir.Value:
    """The new shape is written as a constant wherever it can be, so that no engine computes it on each run.

    In ONNX, 0 copies the operand's size on that axis, and -1 stands for whatever is left. An empty tensor does not show
    what is left, so -1 needs every other size to be at least 1.
    """
    (x,) = node.inputs
    target = [
        0 if isinstance(dim, dims.Expr) and x.shape[axis : axis + 1] == (dim,) else dim
        for axis, dim in enumerate(op.shape)
    ]
    symbolic = [axis for axis, dim in enumerate(target) if isinstance(dim, dims.Expr)]
    if 0 not in op.shape and not symbolic:
        return build.op("Reshape", x, build.shape(target))
    kept = matching_axes(x.shape, op.shape)
    if kept is not None and len(kept) == x.rank:
        return build.op("Unsqueeze", x, build.literal([axis for axis in range(node.rank) if axis not in kept]))
    if len(symbolic) == 1 and all(dims.at_most(1, dim) for axis, dim in enumerate(op.shape) if axis not in symbolic):
        target[symbolic[0]] = -1
        return build.op("Reshape", x, build.shape(target))
    return build.op("Reshape", x, build.shape(op.shape), allowzero=1)


def _slice(build: OnnxBuilder, node: Node, op: ops.Slice) -> ir.Value:
    (x,) = node.inputs
    end = op.start + op.length * op.step
    if op.step < 0:  # ONNX counts a negative end from the back, so count every end from there
        end = end - x.shape[op.axis]
    return build.op("Slice", x, build.size(op.start), build.size(end), build.number(op.axis), build.number(op.step))


def _mean(build: OnnxBuilder, node: Node, op: idioms.Mean) -> ir.Value:
    if op.axes == (2, 3) and node.rank == 4:
        return build.op("GlobalAveragePool", *node.inputs)
    return build.op("ReduceMean", *node.inputs, build.literal(op.axes))


def _layer_norm(build: OnnxBuilder, node: Node, op: ops.LayerNorm) -> ir.Value:
    return build.op("LayerNormalization", *node.inputs, axis=-1, epsilon=float(op.epsilon))


def _linear(build: OnnxBuilder, node: Node, op: ops.Linear) -> ir.Value:
    x, weight, bias = node.inputs
    matrix = folded(ops.Transpose((1, 0))(weight))
    if x.dtype.kind == "f":
        product = build.op("MatMul", x, matrix)
    else:
        product = build.op("MatMulInteger", x, *_unsigned_weight(build, matrix))
    return product if uniform(bias) == 0 else build.op("Add", product, bias)


def _unsigned_weight(build: OnnxBuilder, weight: Node) -> tuple[Node | ir.Value, ...]:
    """Return a constant int8 weight as uint8, followed by the zero points of the input and of the weight.

    With signed weights, engines let sums saturate on some processors.
    """
    if not weight.is_constant:
        return (weight,)
    shifted = folded(ops.bit_xor(folded(ops.Cast(np.dtype(np.uint8))(weight)), 128))
    return shifted, build.literal(0, np.uint8), build.literal(128, np.uint8)


def _attention(build: OnnxBuilder, node: Node, op: ops.Attention) -> ir.Value:
    """ONNX's own Attention is not used: it gives zeros for a masked row, and few engines on phones have it."""
    query, key, value, *masks = node.inputs
    source, order = (key.inputs[0], key.op.order) if isinstance(key.op, ops.Transpose) else (key, (0, 1, 2, 3))
    transposed_key = build.op("Transpose", source, perm=(*order[:2], order[3], order[2]))
    scores = build.op("Mul", build.op("MatMul", query, transposed_key), build.literal(op.scale, query.dtype))
    for mask, fill in op.with_fills(masks):
        if fill is None:
            scores = build.op("Add", scores, mask)
        else:
            scores = build.op("Where", mask, scores, build.literal(fill, query.dtype))
    weights = build.op("Softmax", scores, axis=-1)
    if op.zero_nan:
        weights = build.op("Where", build.op("IsNaN", weights), build.literal(0, query.dtype), weights)
    return build.op("MatMul", weights, value)


def _convolution_or_pool(build: OnnxBuilder, node: Node, op: ChannelsFirst) -> ir.Value:
    window = op.inner.window
    attributes: dict[str, Any] = {
        "kernel_shape": [axis.kernel_size for axis in window],
        "strides": [axis.stride for axis in window],
        "pads": (*op.pad_before, *op.pad_after),
    }
    if op.is_average_pool:
        return build.op("AveragePool", *node.inputs, count_include_pad=1, **attributes)
    if isinstance(op.inner, ops.Pool):
        return build.op("MaxPool", *node.inputs, **attributes)
    x, weight, bias = node.inputs
    attributes = {"group": op.inner.groups, "dilations": [axis.dilation for axis in window], **attributes}
    if x.dtype.kind == "f":
        return build.op("Conv", x, weight, bias, **attributes)
    product = build.op("ConvInteger", x, *_unsigned_weight(build, weight), **attributes)
    return build.op("Add", product, build.op("Reshape", bias, build.literal([-1, 1, 1])))


EMITTERS: Mapping[OpKey, Emitter] = {
    **dict.fromkeys(_OP_TYPES, lambda build, node, op: build.op(_OP_TYPES[op], *node.inputs)),
    **dict.fromkeys(_LOGIC, _logic),
    ops.Cast: lambda build, node, op: build.op("Cast", *node.inputs, to=ir.DataType.from_numpy(op.dtype)),
    ops.Gelu: _gelu,
    idioms.silu: lambda build, node, op: build.op("Mul", *node.inputs, build.op("Sigmoid", *node.inputs)),
    idioms.hard_sigmoid: lambda build, node, op: build.op("HardSigmoid", *node.inputs, alpha=1 / 6),
    idioms.Clip: _clip,
    ops.Size: lambda build, node, op: build.op("Identity", build.scalar(op.dim)),
    ops.Iota: _iota,
    ops.Reshape: _reshape,
    ops.Transpose: lambda build, node, op: build.op("Transpose", *node.inputs, perm=op.order),
    ops.Broadcast: lambda build, node, op: build.op("Expand", *node.inputs, build.shape(op.shape)),
    ops.Slice: _slice,
    ops.Concat: lambda build, node, op: build.op("Concat", *node.inputs, axis=op.axis),
    ops.Gather: lambda build, node, op: build.op("Gather", *node.inputs, axis=op.axis),
    ops.Reduce: lambda build, node, op: build.op(_REDUCTIONS[op.combine], *node.inputs, build.literal(op.axes)),
    idioms.Mean: _mean,
    ops.CumSum: lambda build, node, op: build.op("CumSum", *node.inputs, build.literal(op.axis)),
    ops.Softmax: lambda build, node, op: build.op("Softmax", *node.inputs, axis=op.axis),
    ops.LayerNorm: _layer_norm,
    ops.Linear: _linear,
    ops.Attention: _attention,
    ChannelsFirst: _convolution_or_pool,
}
