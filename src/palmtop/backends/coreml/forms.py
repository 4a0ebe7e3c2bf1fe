"""The MIL for each op of a prepared graph."""

import numpy as np

from palmtop.backends.coreml.builder import Builder, Var
from palmtop.backends.coreml.weights import layer_weight
from palmtop.errors import UnsupportedError
from palmtop.graph import Dim, Node, Shape, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.planar import Planar
from palmtop.passes.matching import uniform

_RENAMED = {
    "div": "real_div", "power": "pow", "absolute": "abs", "bit_and": "logical_and", "bit_or": "logical_or",
    "bit_xor": "logical_xor", "bit_not": "logical_not",
}  # fmt: skip
_REDUCTIONS = {ops.add: "reduce_sum", ops.mul: "reduce_prod", ops.maximum: "reduce_max", ops.minimum: "reduce_min"}


def write_node(b: Builder, node: Node) -> Var:
    match node.op:
        case ops.Size(dim):
            return b.scalar(dim)
        case ops.Iota(length):
            return b.op("range_1d", start=0, end=b.scalar(length), step=1)
        case ops.Linear():
            x, weight, bias = node.inputs
            return b.op("linear", x=b.value(x), weight=layer_weight(b, weight), bias=b.value(bias))
        case Planar():
            return _window(b, node.op, *node.inputs)
        case ops.Concat(axis) if node.dtype.kind == "f" and (padded := _pad(b, node, axis)) is not None:
            return padded
        case ops.Pointwise():
            return _pointwise(b, node, *map(b.value, node.inputs))
    return _along_axes(b, node, *map(b.value, node.inputs))


def _pointwise(b: Builder, node: Node, x: Var, *others: Var) -> Var:
    match node.op:
        case ops.Elementwise("neg"):
            return b.op("mul", x=x, y=b.literal(-1, node))
        case ops.Elementwise("log"):
            return b.op("log", x=x, epsilon=b.literal(0, node))
        case ops.Elementwise("div") if node.dtype.kind != "f":
            return _integer_quotient(b, x, *others)
        case ops.Elementwise(name):
            return b.op(_RENAMED.get(name, name), x=x, **dict(zip("y", others, strict=False)))
        case ops.Where():
            return b.op("select", cond=x, a=others[0], b=others[1])
        case ops.Cast(dtype):
            return b.cast(x, "fp16" if dtype == np.float16 else b.type_of(node))
        case ops.Gelu(approximate):
            return b.op("gelu", x=x, mode="TANH_APPROXIMATION" if approximate else "EXACT")
        case idioms.Activation("hard_sigmoid" | "hard_swish" as name):
            gate = b.op("sigmoid_hard", x=x, alpha=b.literal(1 / 6, node), beta=b.literal(0.5, node))
            return b.op("mul", x=x, y=gate) if name == "hard_swish" else gate
        case idioms.Activation(name):
            return b.op(name, x=x)
        case idioms.Clip(low, high):
            return b.op("clip", x=x, alpha=b.literal(low, node), beta=b.literal(high, node))
    raise UnsupportedError(f"{node.op.kind} at {node.name!r} cannot be written for Core ML.")


def _integer_quotient(b: Builder, x: Var, y: Var) -> Var:
    """Rounded toward zero, and zero for a divisor of zero."""
    is_zero = b.cast(b.op("equal", x=y, y=0), "int32")
    divisor = b.op("add", x=y, y=is_zero)
    below = b.op("floor_div", x=x, y=divisor)
    is_inexact = b.op("not_equal", x=b.op("mul", x=below, y=divisor), y=x)
    rounds_up = b.cast(b.op("logical_and", x=is_inexact, y=b.op("less", x=below, y=0)), "int32")
    return b.op("mul", x=b.op("add", x=below, y=rounds_up), y=b.op("sub", x=1, y=is_zero))


def _along_axes(b: Builder, node: Node, x: Var, *others: Var) -> Var:
    match node.op:
        case ops.Reshape(shape):
            return _reshape(b, x, shape)
        case ops.Transpose(order):
            return b.op("transpose", x=x, perm=order) if order else x
        case ops.Broadcast(shape):
            return _broadcast(b, x, node.inputs[0].shape, shape)
        case ops.Slice():
            return _slice(b, node.op, x, node.inputs[0].shape)
        case ops.Concat(axis):
            return b.op("concat", values=(x, *others), axis=axis)
        case ops.Gather(axis, wraps):
            (indices,) = others
            if wraps:
                from_end = b.op("add", x=indices, y=b.scalar(node.inputs[0].shape[axis]))
                indices = b.op("select", cond=b.op("less", x=indices, y=0), a=from_end, b=indices)
            return b.op("gather", x=x, indices=indices, axis=axis, validate_indices=True)
        case ops.Reduce(combine, axes):
            return b.op(_REDUCTIONS[combine], x=x, axes=axes, keep_dims=True)
        case idioms.Mean(axes):
            return b.op("reduce_mean", x=x, axes=axes, keep_dims=True)
        case ops.CumSum(axis):
            return b.op("cumsum", x=x, axis=axis)
        case ops.Softmax(axis):
            return b.op("softmax", x=x, axis=axis)
        case ops.LayerNorm(epsilon):
            return b.op("layer_norm", x=x, axes=[-1], gamma=others[0], beta=others[1], epsilon=b.literal(epsilon, node))
        case ops.MatMul():
            return b.op("matmul", x=x, y=others[0])
    raise UnsupportedError(f"{node.op.kind} at {node.name!r} cannot be written for Core ML.")


def _pad(b: Builder, node: Node, axis: int) -> Var | None:
    """One tensor between borders of one value. A border may be empty at some sizes, which only `pad` allows."""
    values = [uniform(x) for x in node.inputs]
    if values.count(None) != 1 or len(borders := set(values) - {None}) != 1:
        return None
    place = values.index(None)
    sides = (sum(x.shape[axis] for x in side) for side in (node.inputs[:place], node.inputs[place + 1 :]))
    pad = b.shape([*[0, 0] * axis, *sides, *[0, 0] * (node.rank - 1 - axis)])
    return b.op("pad", x=b.value(node.inputs[place]), pad=pad, constant_val=b.literal(borders.pop() or 0, node))


def _reshape(b: Builder, x: Var, shape: Shape) -> Var:
    if not shape:
        return b.op("squeeze", x=x)
    if not x.rank:
        return b.op("expand_dims", x=x, axes=list(range(len(shape))))
    if sum(isinstance(dim, dims.Expr) for dim in shape) == 1:
        shape = tuple(dim if isinstance(dim, int) else -1 for dim in shape)
    return b.op("reshape", x=x, shape=b.shape(shape))


def _broadcast(b: Builder, x: Var, old: Shape, new: Shape) -> Var:
    if added := len(new) - len(old):
        x, old = b.op("expand_dims", x=x, axes=list(range(added))), (*[1] * added, *old)
    return b.op("tile", x=x, reps=b.shape([1 if was == size else size for was, size in zip(old, new, strict=True)]))


def _slice(b: Builder, op: ops.Slice, x: Var, shape: Shape) -> Var:
    axis, start, step = op.axis, op.start, abs(op.step)
    if op.step < 0:
        x, start = b.op("reverse", x=x, axes=[axis]), shape[axis] - 1 - start

    def only_at_axis(value: Dim, elsewhere: int) -> Var:
        return b.shape(with_axis((elsewhere,) * len(shape), axis, value))

    begin, end = only_at_axis(start, 0), only_at_axis(start + (op.length - 1) * step + 1, 0)
    whole = [other != axis for other in range(len(shape))]
    return b.op("slice_by_index", x=x, begin=begin, end=end, stride=only_at_axis(step, 1), end_mask=whole)


def _window(b: Builder, op: Planar, x: Node, *parameters: Node) -> Var:
    _, taps, strides, dilations, _ = zip(*op.inner.window, strict=True)
    pad = [side for sides in zip(op.before, op.after, strict=True) for side in sides]
    window = {"x": b.value(x), "strides": strides, "pad_type": "custom", "pad": pad}
    if isinstance(op.inner, ops.Pool):
        return b.op("avg_pool" if op.averages else "max_pool", kernel_sizes=taps, **window)
    weight, bias = layer_weight(b, parameters[0]), b.value(parameters[1])
    return b.op("conv", weight=weight, bias=bias, dilations=dilations, groups=op.inner.groups, **window)
