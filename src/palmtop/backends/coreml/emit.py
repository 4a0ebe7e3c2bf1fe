"""Emits the MIL, Core ML's intermediate language, for each op of a legalized graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from palmtop.backends.coreml.weights import layer_weight
from palmtop.graph import Dim, Node, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize import OpKey, idioms
from palmtop.passes.legalize.channels_first import ChannelsFirst
from palmtop.passes.matching import uniform

if TYPE_CHECKING:  # the builder imports coremltools, which listing the ops does not need
    from palmtop.backends.coreml.builder import MilBuilder, Var

Emitter: TypeAlias = "Callable[[MilBuilder, Node, Any], Var]"
"""Takes the builder, a node and the node's op."""

_MIL_NAMES: Mapping[OpKey, str] = {
    ops.add: "add", ops.sub: "sub", ops.mul: "mul", ops.maximum: "maximum", ops.minimum: "minimum", ops.power: "pow",
    ops.absolute: "abs", ops.floor: "floor", ops.sqrt: "sqrt", ops.exp: "exp", ops.tanh: "tanh", ops.sin: "sin",
    ops.cos: "cos", ops.erf: "erf", ops.equal: "equal", ops.less: "less", ops.less_equal: "less_equal",
    ops.bit_and: "logical_and", ops.bit_or: "logical_or", ops.bit_xor: "logical_xor", ops.bit_not: "logical_not",
    ops.matmul: "matmul", idioms.relu: "relu", idioms.sigmoid: "sigmoid", idioms.silu: "silu",
}  # fmt: skip
"""The ops that MIL has with no attributes, and with operands called `x` and `y`."""

_REDUCTIONS = {ops.add: "reduce_sum", ops.mul: "reduce_prod", ops.maximum: "reduce_max", ops.minimum: "reduce_min"}


def _plain(build: MilBuilder, node: Node, op: OpKey) -> Var:
    return build.op(_MIL_NAMES[op], **dict(zip("xy", map(build.value, node.inputs), strict=False)))


def _on_first(build: MilBuilder, node: Node, kind: str, **others: Any) -> Var:
    """Emit a MIL op whose `x` is the node's first operand."""
    return build.op(kind, x=build.value(node.inputs[0]), **others)


def _divide(build: MilBuilder, node: Node, op: ops.Elementwise) -> Var:
    """MIL floors a quotient of integers, but `div` rounds it toward zero, and gives zero for a divisor of zero."""
    x, y = map(build.value, node.inputs)
    if node.dtype.kind == "f":
        return build.op("real_div", x=x, y=y)
    is_zero = build.cast(build.op("equal", x=y, y=0), "int32")
    divisor = build.op("add", x=y, y=is_zero)
    floored = build.op("floor_div", x=x, y=divisor)
    is_inexact = build.op("not_equal", x=build.op("mul", x=floored, y=divisor), y=x)
    rounds_up = build.cast(build.op("logical_and", x=is_inexact, y=build.op("less", x=floored, y=0)), "int32")
    return build.op("mul", x=build.op("add", x=floored, y=rounds_up), y=build.op("sub", x=1, y=is_zero))


def _where(build: MilBuilder, node: Node, op: ops.Where) -> Var:
    condition, chosen, other = map(build.value, node.inputs)
    return build.op("select", cond=condition, a=chosen, b=other)


def _cast(build: MilBuilder, node: Node, op: ops.Cast) -> Var:
    return build.cast(build.value(node.inputs[0]), "fp16" if op.dtype == np.float16 else build.type_of(node))


def _gelu(build: MilBuilder, node: Node, op: ops.Gelu) -> Var:
    return _on_first(build, node, "gelu", mode="TANH_APPROXIMATION" if op.approximate else "EXACT")


def _hard_sigmoid_or_swish(build: MilBuilder, node: Node, op: idioms.Activation) -> Var:
    gate = _on_first(build, node, "sigmoid_hard", alpha=build.literal(1 / 6, node), beta=build.literal(0.5, node))
    return _on_first(build, node, "mul", y=gate) if op == idioms.hard_swish else gate


def _clip(build: MilBuilder, node: Node, op: idioms.Clip) -> Var:
    return _on_first(build, node, "clip", alpha=build.literal(op.low, node), beta=build.literal(op.high, node))


def _reshape(build: MilBuilder, node: Node, op: ops.Reshape) -> Var:
    x, shape = build.value(node.inputs[0]), op.shape
    if not shape:
        return build.op("squeeze", x=x)
    if not x.rank:
        return build.op("expand_dims", x=x, axes=list(range(len(shape))))
    if sum(isinstance(dim, dims.Expr) for dim in shape) == 1:
        shape = tuple(dim if isinstance(dim, int) else -1 for dim in shape)
    return build.op("reshape", x=x, shape=build.shape(shape))


def _transpose(build: MilBuilder, node: Node, op: ops.Transpose) -> Var:
    return _on_first(build, node, "transpose", perm=op.order) if op.order else build.value(node.inputs[0])


def _broadcast(build: MilBuilder, node: Node, op: ops.Broadcast) -> Var:
    (source,) = node.inputs
    x = build.value(source)
    new_axes = node.rank - source.rank
    if new_axes:
        x = build.op("expand_dims", x=x, axes=list(range(new_axes)))
    old_shape = (1,) * new_axes + source.shape
    repeats = [1 if old == new else new for old, new in zip(old_shape, op.shape, strict=True)]
    return build.op("tile", x=x, reps=build.shape(repeats))


def _slice(build: MilBuilder, node: Node, op: ops.Slice) -> Var:
    (source,) = node.inputs
    x, start, step = build.value(source), op.start, abs(op.step)
    if op.step < 0:
        x = build.op("reverse", x=x, axes=[op.axis])
        start = source.shape[op.axis] - 1 - start

    def on_axis(value: Dim, *, elsewhere: int) -> Var:
        return build.shape(with_axis((elsewhere,) * node.rank, op.axis, value))

    return build.op(
        "slice_by_index",
        x=x,
        begin=on_axis(start, elsewhere=0),
        end=on_axis(start + (op.length - 1) * step + 1, elsewhere=0),
        stride=on_axis(step, elsewhere=1),
        end_mask=[axis != op.axis for axis in range(node.rank)],
    )


def _concat(build: MilBuilder, node: Node, op: ops.Concat) -> Var:
    """One tensor between borders of one value becomes a `pad`, since only that allows a border that may be empty."""
    fills = [uniform(x) for x in node.inputs] if node.dtype.kind == "f" else []
    border_values = set(fills) - {None}
    if fills.count(None) != 1 or len(border_values) != 1:
        return build.op("concat", values=tuple(map(build.value, node.inputs)), axis=op.axis)
    middle = fills.index(None)
    widths: list[Dim] = [0] * (2 * node.rank)  # before and after, for each axis
    widths[2 * op.axis] = sum(x.shape[op.axis] for x in node.inputs[:middle])
    widths[2 * op.axis + 1] = sum(x.shape[op.axis] for x in node.inputs[middle + 1 :])
    pad, value = build.shape(widths), build.literal(border_values.pop() or 0, node)
    return build.op("pad", x=build.value(node.inputs[middle]), pad=pad, constant_val=value)


def _gather(build: MilBuilder, node: Node, op: ops.Gather) -> Var:
    table, indices = map(build.value, node.inputs)
    if op.wraps:
        from_end = build.op("add", x=indices, y=build.scalar(node.inputs[0].shape[op.axis]))
        indices = build.op("select", cond=build.op("less", x=indices, y=0), a=from_end, b=indices)
    return build.op("gather", x=table, indices=indices, axis=op.axis, validate_indices=True)


def _layer_norm(build: MilBuilder, node: Node, op: ops.LayerNorm) -> Var:
    x, gamma, beta = map(build.value, node.inputs)
    return build.op("layer_norm", x=x, axes=[-1], gamma=gamma, beta=beta, epsilon=build.literal(op.epsilon, node))


def _linear(build: MilBuilder, node: Node, op: ops.Linear) -> Var:
    x, weight, bias = node.inputs
    return build.op("linear", x=build.value(x), weight=layer_weight(build, weight), bias=build.value(bias))


def _convolution_or_pool(build: MilBuilder, node: Node, op: ChannelsFirst) -> Var:
    window = op.inner.window
    shared = {
        "x": build.value(node.inputs[0]),
        "strides": tuple(axis.stride for axis in window),
        "pad_type": "custom",
        "pad": [side for sides in zip(op.pad_before, op.pad_after, strict=True) for side in sides],
    }
    if isinstance(op.inner, ops.Pool):
        kernel_sizes = tuple(axis.kernel_size for axis in window)
        return build.op("avg_pool" if op.is_average_pool else "max_pool", kernel_sizes=kernel_sizes, **shared)
    weight, bias = layer_weight(build, node.inputs[1]), build.value(node.inputs[2])
    dilations = tuple(axis.dilation for axis in window)
    return build.op("conv", weight=weight, bias=bias, dilations=dilations, groups=op.inner.groups, **shared)


EMITTERS: Mapping[OpKey, Emitter] = {
    **dict.fromkeys(_MIL_NAMES, _plain),
    ops.neg: lambda build, node, op: _on_first(build, node, "mul", y=build.literal(-1, node)),
    ops.log: lambda build, node, op: _on_first(build, node, "log", epsilon=build.literal(0, node)),
    ops.div: _divide,
    ops.Where: _where,
    ops.Cast: _cast,
    ops.Gelu: _gelu,
    idioms.hard_sigmoid: _hard_sigmoid_or_swish,
    idioms.hard_swish: _hard_sigmoid_or_swish,
    idioms.Clip: _clip,
    ops.Size: lambda build, node, op: build.scalar(op.dim),
    ops.Iota: lambda build, node, op: build.op("range_1d", start=0, end=build.scalar(op.length), step=1),
    ops.Reshape: _reshape,
    ops.Transpose: _transpose,
    ops.Broadcast: _broadcast,
    ops.Slice: _slice,
    ops.Concat: _concat,
    ops.Gather: _gather,
    ops.Reduce: lambda build, node, op: _on_first(build, node, _REDUCTIONS[op.combine], axes=op.axes, keep_dims=True),
    idioms.Mean: lambda build, node, op: _on_first(build, node, "reduce_mean", axes=op.axes, keep_dims=True),
    ops.CumSum: lambda build, node, op: _on_first(build, node, "cumsum", axis=op.axis),
    ops.Softmax: lambda build, node, op: _on_first(build, node, "softmax", axis=op.axis),
    ops.LayerNorm: _layer_norm,
    ops.Linear: _linear,
    ChannelsFirst: _convolution_or_pool,
}
