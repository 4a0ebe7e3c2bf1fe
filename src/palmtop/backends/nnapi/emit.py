"""Emits the NNAPI operations for each op that NNAPI has."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from palmtop.backends.guards import guard_lookup
from palmtop.backends.nnapi import products
from palmtop.backends.nnapi.builder import COMPARISONS, NnapiBuilder, UnsupportedNodeError
from palmtop.backends.nnapi.operands import (
    FUSES_ACTIVATION,
    INT32,
    LAZY,
    NO_ACTIVATION,
    HostInput,
    Stored,
    call,
    filled,
    float_constant,
    operand,
)  # fmt: skip
from palmtop.backends.nnapi.plan import MAX_RANK
from palmtop.backends.operands import merge_broadcast_axes
from palmtop.graph import BOOL, FLOAT32, Constant, DType, Input, Node, Op, Shape, dims, ops
from palmtop.passes.legalize import OpKey, idioms

Emitter: TypeAlias = Callable[[NnapiBuilder, Node, Any], Node]
"""Takes the builder, a node and the node's op, and returns the operand that holds the result."""

FUSE_CODES: Mapping[OpKey, int] = {idioms.relu: 1, idioms.Clip(-1, 1): 2, idioms.Clip(0, 6): 3}
"""The activations that an operation can apply to its own result, each with its `FuseCode`."""

_UNARY: Mapping[OpKey, str] = {
    ops.neg: "NEG", ops.absolute: "ABS", ops.floor: "FLOOR", ops.sqrt: "SQRT", ops.exp: "EXP", ops.log: "LOG",
    ops.tanh: "TANH", ops.sin: "SIN", idioms.sigmoid: "LOGISTIC", idioms.hard_swish: "HARD_SWISH",
}  # fmt: skip
_BINARY: Mapping[OpKey, str] = {
    ops.add: "ADD", ops.sub: "SUB", ops.mul: "MUL", ops.div: "DIV", ops.power: "POW", ops.maximum: "MAXIMUM",
    ops.minimum: "MINIMUM", ops.equal: "EQUAL", ops.less: "LESS",
}  # fmt: skip
_REDUCTIONS = {ops.add: "REDUCE_SUM", ops.maximum: "REDUCE_MAX"}


def host_input(node: Node, tensor: int | None = None) -> Node:
    """Return an operand that the runtime fills with one of the model's inputs, or else with 0, 1, 2 and so on."""
    return operand(HostInput(tensor, FLOAT32, LAZY.operand_shape(node.shape)))


def no_such_operation(node: Node) -> UnsupportedNodeError:
    dtype = node.inputs[0].dtype if node.inputs else node.dtype
    return UnsupportedNodeError(f"NNAPI has no such operation on {dtype}")


def _first(build: NnapiBuilder, node: Node) -> tuple[Node, Shape]:
    """Return the operand that holds the node's first input, and that input's shape."""
    return build.operands[node.inputs[0]], node.inputs[0].shape


def _unary(build: NnapiBuilder, node: Node, op: Op) -> Node:
    (x,) = build.operands_of(node)
    return call(_UNARY[op], x.shape, x)


def _binary(build: NnapiBuilder, node: Node, op: Op, dtype: DType = FLOAT32) -> Node:
    whole, *parts = merge_broadcast_axes(MAX_RANK, node.shape, *(x.shape for x in node.inputs))
    sides = [
        LAZY.reshape(x, part) if len(whole) <= MAX_RANK else LAZY.broadcast(x, part, whole)
        for x, part in zip(build.operands_of(node), parts, strict=True)
    ]
    parameters = [NO_ACTIVATION] if _BINARY[op] in FUSES_ACTIVATION else []
    return call(_BINARY[op], LAZY.operand_shape(whole), *sides, *parameters, dtype=dtype)


def _comparison(build: NnapiBuilder, node: Node, op: Op) -> Node:
    holds = _binary(build, node, op, BOOL)
    return call("SELECT", holds.shape, holds, filled(1, holds.shape), filled(0, holds.shape))


def _fusable_activation(build: NnapiBuilder, node: Node, op: Op) -> Node:
    """Emit a multiplication by 1 that applies the activation. The compiler fuses it into its operand if it can."""
    (x,) = build.operands_of(node)
    return call("MUL", x.shape, x, float_constant(1), FUSE_CODES[op])


def _where(build: NnapiBuilder, node: Node, op: ops.Where) -> Node:
    condition, *choices = node.inputs
    if condition.op in COMPARISONS and condition.shape == node.shape and node.rank <= MAX_RANK:
        holds = build.operands[condition].inputs[0]  # the booleans that `_comparison` converted to floats
    else:
        floats = LAZY.broadcast(build.operands[condition], condition.shape, node.shape)
        holds = call("LESS", floats.shape, float_constant(0), floats, dtype=BOOL)
    values = (LAZY.broadcast(build.operands[x], x.shape, node.shape) for x in choices)
    return call("SELECT", LAZY.operand_shape(node.shape), holds, *values)


def _cast(build: NnapiBuilder, node: Node, op: ops.Cast) -> Node:
    """Every type is held as float32, so only a cast from floats to integers changes anything."""
    (x,) = build.operands_of(node)
    if op.dtype.kind in "iu" and node.inputs[0].dtype == FLOAT32:
        return call("CAST", x.shape, call("CAST", x.shape, x, dtype=INT32))
    return x


def _gather_indices(build: NnapiBuilder, gather: Node, op: ops.Gather) -> Node:
    """Return the indices as a vector of int32 that is certain to be inside the table, since a driver need not check."""
    table, indices = gather.inputs
    rows, flat = table.shape[op.axis], (indices.size,)
    source, guard = guard_lookup(gather)
    if guard is None:
        return operand(Stored(source, INT32, flat))
    if isinstance(source.op, Input):
        return operand(HostInput(build.graph.inputs.index(source), INT32, flat, guard))
    if dims.bounds(rows)[0] > build.exact_below:
        raise UnsupportedNodeError(f"computed indices are exact only below {build.exact_below} in this precision")
    build.guards[build.operands[indices], guard] = None
    if not dims.at_most(rows, build.exact_below):
        build.keep_exact(indices)
    floats = LAZY.reshape(build.operands[indices], flat)
    if op.wraps:
        is_negative = call("LESS", flat, floats, float_constant(0), dtype=BOOL)
        from_end = call("ADD", flat, floats, float_constant(rows), NO_ACTIVATION)
        floats = call("SELECT", flat, is_negative, from_end, floats)
    clamped = call("MINIMUM", flat, call("MAXIMUM", flat, floats, float_constant(0)), float_constant(rows - 1))
    return call("CAST", flat, clamped, dtype=INT32)


def _gather(build: NnapiBuilder, node: Node, op: ops.Gather) -> Node:
    return LAZY.gather(*_first(build, node), op.axis, _gather_indices(build, node, op))


def _reduce(build: NnapiBuilder, node: Node, op: ops.Reduce | idioms.Mean) -> Node:
    if isinstance(op, idioms.Mean):
        name, keep_dims = "MEAN", 1  # it takes an int32 where the others take a bool
    elif op.combine in _REDUCTIONS:
        name, keep_dims = _REDUCTIONS[op.combine], True
    else:
        raise no_such_operation(node)
    return LAZY.reduce(*_first(build, node), node.shape, lambda x, axes, shape: call(name, shape, x, axes, keep_dims))


def _softmax(build: NnapiBuilder, node: Node, op: ops.Softmax) -> Node:
    (x,) = build.operands_of(node)
    view, axis = LAZY.around_axis(node.shape, op.axis)
    is_default_axis = len(view) in (2, 4) and axis == len(view) - 1  # all that drivers before level 3 take
    parameters = [] if is_default_axis else [axis]
    beta = float_constant(1, ())
    return call("SOFTMAX", view, LAZY.reshape(x, view), beta, *parameters)


EMITTERS: Mapping[OpKey, Emitter] = {
    Constant: lambda build, node, op: operand(Stored(node, FLOAT32, LAZY.operand_shape(node.shape))),
    Input: lambda build, node, op: host_input(node, build.graph.inputs.index(node)),
    ops.Iota: lambda build, node, op: host_input(node),
    ops.Size: lambda build, node, op: float_constant(op.dim),
    **dict.fromkeys(_UNARY, _unary),
    **{op: _comparison if op in COMPARISONS else _binary for op in _BINARY},
    **dict.fromkeys(FUSE_CODES, _fusable_activation),
    ops.Where: _where,
    ops.Cast: _cast,
    ops.Reshape: lambda build, node, op: build.operands[node.inputs[0]],
    ops.Transpose: lambda build, node, op: LAZY.transpose(*_first(build, node), op.order),
    ops.Broadcast: lambda build, node, op: LAZY.broadcast(*_first(build, node), op.shape),
    ops.Slice: lambda build, node, op: LAZY.slice(*_first(build, node), op),
    ops.Concat: lambda build, node, op: LAZY.concat(node, build.operands_of(node)),
    ops.Gather: _gather,
    ops.Reduce: _reduce,
    idioms.Mean: _reduce,
    ops.Softmax: _softmax,
    ops.Linear: products.linear,
    ops.MatMul: products.matmul,
    ops.Conv: products.convolution,
    ops.Pool: products.max_pool,
}
