"""The ONNX for each op, in the forms that ONNX Runtime and OpenVINO fuse."""

import numpy as np
import onnx_ir as ir

from palmtop.backends.onnx_writer.builder import Builder
from palmtop.errors import UnsupportedError
from palmtop.graph import BOOL, Node, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.planar import Planar
from palmtop.passes.matching import matching_axes, uniform

_RENAMED = {
    "maximum": "Max", "minimum": "Min", "power": "Pow", "absolute": "Abs", "rint": "Round", "truncating_div": "Div",
    "less_equal": "LessOrEqual",
}  # fmt: skip
_REDUCTIONS = {ops.add: "ReduceSum", ops.mul: "ReduceProd", ops.maximum: "ReduceMax", ops.minimum: "ReduceMin"}


def write_node(b: Builder, node: Node) -> ir.Value:
    x = node.inputs
    match node.op:
        case ops.Elementwise(name) if name.startswith("bit_"):
            return b.op("Bitwise" * (node.dtype != BOOL) + name.removeprefix("bit_").title(), *x)
        case ops.Elementwise(name):
            return b.op(_RENAMED.get(name, name.title()), *x)
        case ops.Where():
            return b.op("Where", *x)
        case ops.Cast(dtype):
            return b.op("Cast", *x, to=ir.DataType.from_numpy(dtype))
        case ops.Gelu(approximate):
            return b.op("Gelu", *x, approximate="tanh" if approximate else "none")
        case idioms.Activation("silu"):
            return b.op("Mul", *x, b.op("Sigmoid", *x))
        case idioms.Activation("hard_sigmoid"):
            return b.op("HardSigmoid", *x, alpha=1 / 6)
        case idioms.Activation(name):
            return b.op(name.title().replace("_", ""), *x)
        case idioms.Clip(low, high):
            return b.op("Clip", *x, b.literal(low, node.dtype), b.literal(high, node.dtype))
        case ops.Size(dim):
            return b.op("Identity", b.scalar(dim))
        case ops.Iota(length):
            return b.op("Range", b.literal(0), b.scalar(length), b.literal(1))
        case ops.Reshape():
            return _reshape(b, node)
        case ops.Transpose(order):
            return b.op("Transpose", *x, perm=order)
        case ops.Broadcast(shape):
            return b.op("Expand", *x, b.shape(shape))
        case ops.Slice():
            return _slice(b, node.op, x[0])
        case ops.Concat(axis):
            return b.op("Concat", *x, axis=axis)
        case ops.Gather(axis):
            return b.op("Gather", *x, axis=axis)
        case ops.Reduce(combine, axes):
            return b.op(_REDUCTIONS[combine], *x, b.literal(axes))
        case idioms.Mean((2, 3)) if node.rank == 4:
            return b.op("GlobalAveragePool", *x)
        case idioms.Mean(axes):
            return b.op("ReduceMean", *x, b.literal(axes))
        case ops.CumSum(axis):
            return b.op("CumSum", *x, b.literal(axis))
        case ops.Softmax(axis):
            return b.op("Softmax", *x, axis=axis)
        case ops.LayerNorm(epsilon):
            return b.op("LayerNormalization", *x, axis=-1, epsilon=float(epsilon))
        case ops.MatMul():
            return b.op("MatMul", *x)
        case ops.Linear():
            return _linear(b, *x)
        case ops.Attention():
            return _attention(b, node.op, *x)
        case Planar():
            return _window(b, node.op, *x)
    raise UnsupportedError(f"{node.op.kind} at {node.name!r} cannot be written as ONNX.")


def _reshape(b: Builder, node: Node) -> ir.Value:
    """With a constant for the shape wherever there is one, so that no engine computes it on each run."""
    (x,), new = node.inputs, node.shape
    # 0 copies the operand's size, and -1 stands for what is left, which an empty tensor would not show.
    spelled = [0 if isinstance(dim, dims.Expr) and x.shape[i : i + 1] == (dim,) else dim for i, dim in enumerate(new)]
    left = [axis for axis, dim in enumerate(spelled) if isinstance(dim, dims.Expr)]
    if 0 not in new and not left:
        return b.op("Reshape", x, b.shape(spelled))
    kept = matching_axes(x.shape, new)
    if kept is not None and len(kept) == x.rank:
        return b.op("Unsqueeze", x, b.literal([axis for axis in range(node.rank) if axis not in kept]))
    if len(left) == 1 and all(dims.at_most(1, dim) for axis, dim in enumerate(new) if axis not in left):
        return b.op("Reshape", x, b.shape([-1 if axis in left else dim for axis, dim in enumerate(spelled)]))
    return b.op("Reshape", x, b.shape(new), allowzero=1)


def _slice(b: Builder, op: ops.Slice, x: Node) -> ir.Value:
    start, end = op.start, op.start + op.length * op.step
    if op.step < 0:  # a negative end would count from the back, so count all of them from there
        end = end - x.shape[op.axis]
    return b.op("Slice", x, b.size(start), b.size(end), b.number(op.axis), b.number(op.step))


def _linear(b: Builder, x: Node, weight: Node, bias: Node) -> ir.Value:
    matrix = folded(ops.Transpose((1, 0))(weight))
    product = b.op("MatMul", x, matrix) if x.dtype.kind == "f" else b.op("MatMulInteger", x, *_unsigned(b, matrix))
    return product if uniform(bias) == 0 else b.op("Add", product, bias)


def _unsigned(b: Builder, weight: Node) -> tuple[Node | ir.Value, ...]:
    """An int8 weight as uint8, then both zero points. With signed weights, sums saturate on some processors."""
    shifted = folded(ops.bit_xor(folded(ops.Cast(np.dtype(np.uint8))(weight)), 128)) if weight.is_constant else None
    zero = b.literal(0, np.uint8)
    return (weight,) if shifted is None else (shifted, zero, b.literal(128, np.uint8))


def _attention(b: Builder, op: ops.Attention, query: Node, key: Node, value: Node, *masks: Node) -> ir.Value:
    """Spelled out, since ONNX's own Attention gives zeros for a masked row, and few engines on phones have it."""
    source, order = (key.inputs[0], key.op.order) if isinstance(key.op, ops.Transpose) else (key, (0, 1, 2, 3))
    turned = b.op("Transpose", source, perm=(*order[:2], order[3], order[2]))
    scores = b.op("Mul", b.op("MatMul", query, turned), b.literal(op.scale, query.dtype))
    for mask, fill in op.with_fills(masks):
        scores = (
            b.op("Add", scores, mask) if fill is None else b.op("Where", mask, scores, b.literal(fill, query.dtype))
        )
    weights = b.op("Softmax", scores, axis=-1)
    if op.zero_nan:
        weights = b.op("Where", b.op("IsNaN", weights), b.literal(0, query.dtype), weights)
    return b.op("MatMul", weights, value)


def _window(b: Builder, op: Planar, x: Node, *parameters: Node) -> ir.Value:
    _, taps, strides, dilations, _ = zip(*op.inner.window, strict=True)
    window = {"kernel_shape": taps, "strides": strides, "pads": (*op.before, *op.after)}
    if isinstance(op.inner, ops.Pool):
        return b.op("AveragePool", x, count_include_pad=1, **window) if op.averages else b.op("MaxPool", x, **window)
    weight, bias = parameters
    if x.dtype.kind == "f":
        return b.op("Conv", x, weight, bias, group=op.inner.groups, dilations=dilations, **window)
    product = b.op("ConvInteger", x, *_unsigned(b, weight), group=op.inner.groups, dilations=dilations, **window)
    return b.op("Add", product, b.op("Reshape", bias, b.literal([-1, 1, 1])))
