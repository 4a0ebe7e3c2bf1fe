"""Emits the calls of `MLGraphBuilder` for each op of a legalized graph."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from palmtop.backends.guards import Guard, guard_lookup
from palmtop.backends.operands import merge_broadcast_axes
from palmtop.backends.web.webnn import products
from palmtop.backends.web.webnn.builder import WebNnBuilder
from palmtop.backends.web.webnn.operands import INT32, LAZY, Counter, HostInput, Stored, call, cast, leaf, operand_type
from palmtop.graph import FLOAT32, Constant, Input, Node, Op, Shape, dims, ops
from palmtop.passes.legalize import OpKey, idioms
from palmtop.passes.legalize.scalars import truncating_div
from palmtop.passes.matching import uniform

Emitter: TypeAlias = Callable[[WebNnBuilder, Node, Any], Node]
"""Takes the builder, a node and the node's op, and returns the operand that holds the result."""

_METHODS_OF_INPUT: Mapping[OpKey, str] = {
    ops.neg: "neg", ops.absolute: "abs", ops.floor: "floor", ops.sqrt: "sqrt", ops.exp: "exp", ops.log: "log",
    ops.tanh: "tanh", ops.sin: "sin", ops.cos: "cos", ops.erf: "erf", ops.Gelu(): "gelu", idioms.relu: "relu",
    idioms.sigmoid: "sigmoid", idioms.hard_swish: "hardSwish",
}  # fmt: skip
"""The pointwise methods whose operand WebNN calls `input`."""

_METHODS_OF_A_AND_B: Mapping[OpKey, str] = {
    ops.add: "add", ops.sub: "sub", ops.mul: "mul", ops.div: "div", ops.power: "pow", ops.maximum: "max",
    ops.minimum: "min", ops.equal: "equal", ops.less: "lesser", ops.less_equal: "lesserOrEqual",
    ops.bit_and: "logicalAnd", ops.bit_or: "logicalOr", ops.bit_xor: "logicalXor", ops.bit_not: "logicalNot",
}  # fmt: skip
"""The pointwise methods whose operands WebNN calls `a` and `b`."""

_REDUCTIONS = {ops.add: "reduceSum", ops.mul: "reduceProduct", ops.maximum: "reduceMax", ops.minimum: "reduceMin"}
_MAX_ANGLE = 2**24  # Chromium's sine is off by 2e-5 here, and by hundreds at 1e9


def _pointwise_operands(build: WebNnBuilder, node: Node) -> tuple[Shape, list[Node]]:
    """Return the shape of a pointwise node's result and its operands, with axes merged if there are too many."""
    whole, *shapes = merge_broadcast_axes(LAZY.max_rank, node.shape, *(x.shape for x in node.inputs))
    return whole, list(map(LAZY.reshape, build.operands_of(node), shapes))


def _unary(build: WebNnBuilder, node: Node, method: str, **arguments: Any) -> Node:
    shape, (x,) = _pointwise_operands(build, node)
    return call(method, shape, input=x, **arguments)


def _of_a_and_b(build: WebNnBuilder, node: Node, op: Op) -> Node:
    shape, operands = _pointwise_operands(build, node)
    dtype = operands[0].dtype if node.dtype.kind == "f" else operand_type(node.dtype)
    arguments: dict[str, Any] = dict(zip("ab", operands, strict=False))
    return call(_METHODS_OF_A_AND_B[op], shape, dtype, **arguments)


def _sin_or_cos(build: WebNnBuilder, node: Node, op: Op) -> Node:
    result = _unary(build, node, _METHODS_OF_INPUT[op])
    build.guard(cast(result.inputs[0], FLOAT32), Guard(-_MAX_ANGLE, _MAX_ANGLE, node.name or op.kind), node)
    return result


def _divide(build: WebNnBuilder, node: Node, op: Op) -> Node:
    """A sum pool that is divided by its kernel size is one average pool."""
    total, divisor = node.inputs
    pool = total.op
    if not isinstance(pool, ops.Pool) or pool.combine != ops.add:
        return _of_a_and_b(build, node, op)
    is_average = total.shape == node.shape and uniform(divisor) == pool.window.kernel_size
    return products.max_or_average_pool(build, total, pool) if is_average else _of_a_and_b(build, node, op)


def _divide_integers(build: WebNnBuilder, node: Node, op: Op) -> Node:
    """WebNN divides no integer but int32, so the runtime checks that wider ones fit."""
    shape, (x, y) = _pointwise_operands(build, node)
    for operand in (x, y):
        if operand.dtype != INT32:
            build.guard(operand, Guard(-(2**31), 2**31, node.name or "A division"), node)
    return cast(call("div", shape, a=cast(x, INT32), b=cast(y, INT32)), node.dtype)


def _where(build: WebNnBuilder, node: Node, op: ops.Where) -> Node:
    shape, (condition, chosen, other) = _pointwise_operands(build, node)
    return call("where", shape, chosen.dtype, condition=condition, trueValue=chosen, falseValue=other)


def _clip(build: WebNnBuilder, node: Node, op: idioms.Clip) -> Node:
    return _unary(build, node, "clamp", options={"minValue": float(op.low), "maxValue": float(op.high)})


def _hard_sigmoid(build: WebNnBuilder, node: Node, op: Op) -> Node:
    return _unary(build, node, "hardSigmoid", options={"alpha": 1 / 6, "beta": 0.5})


def _first(build: WebNnBuilder, node: Node) -> tuple[Node, Shape]:
    """Return the operand that holds the node's first input, and that input's shape."""
    return build.operands_of(node)[0], node.inputs[0].shape


def _gather(build: WebNnBuilder, node: Node, op: ops.Gather) -> Node:
    """WebNN clamps an index that is outside its table, so the runtime looks for those."""
    source, guard = guard_lookup(node)
    indices, flat = build.operands[source], (node.inputs[1].size,)
    if guard:
        build.guard(indices, guard, node)
    if isinstance(indices.op, HostInput):
        indices = leaf(indices.op, INT32, flat)
    else:
        indices = LAZY.reshape(cast(indices, INT32), flat)
    return LAZY.gather(*_first(build, node), op.axis, indices)


def _reduce(build: WebNnBuilder, node: Node, op: ops.Reduce | idioms.Mean) -> Node:
    def emit(x: Node, axes: tuple[int, ...], shape: Shape) -> Node:
        options = {"axes": list(axes), "keepDimensions": True}
        if isinstance(op, idioms.Mean):
            return call("reduceMean", shape, if_empty=math.nan, input=x, options=options)
        return call(_REDUCTIONS[op.combine], shape, if_empty=op.identity(x.dtype), input=x, options=options)

    return LAZY.reduce(*_first(build, node), node.shape, emit)


def _softmax(build: WebNnBuilder, node: Node, op: ops.Softmax) -> Node:
    """Between two transposes that cancel, Chromium takes the wrong axis. A view of another rank keeps them apart."""
    x, shape = _first(build, node)
    outer, inner = dims.product(shape[: op.axis]), dims.product(shape[op.axis + 1 :])
    view: Shape = (outer, shape[op.axis], inner)
    if inner == 1 and node.rank != 2:
        view = view[:2]
    elif node.rank == 3:
        view = (*view, 1)
    return call("softmax", view, input=LAZY.reshape(x, view), axis=1)


def _cumsum(build: WebNnBuilder, node: Node, op: ops.CumSum) -> Node:
    (x,) = build.operands_of(node)
    view, axis = LAZY.around_axis(node.shape, op.axis)
    return call("cumulativeSum", view, input=LAZY.reshape(x, view), axis=axis)


def _layer_norm(build: WebNnBuilder, node: Node, op: ops.LayerNorm) -> Node:
    x, gamma, beta = build.operands_of(node)
    rows = (dims.product(x.shape[:-1]), x.shape[-1])
    options = {"scale": gamma, "bias": beta, "axes": [1], "epsilon": float(op.epsilon)}
    return call("layerNormalization", rows, input=LAZY.reshape(x, rows), options=options)


def _input(build: WebNnBuilder, node: Node, op: Input) -> Node:
    return leaf(HostInput(build.graph.inputs.index(node)), operand_type(node.dtype), node.shape)


EMITTERS: Mapping[OpKey, Emitter] = {
    Input: _input,
    Constant: lambda build, node, op: leaf(Stored(op.read), operand_type(node.dtype), node.shape),
    ops.Iota: lambda build, node, op: leaf(Counter(0), node.dtype, node.shape),
    ops.Size: lambda build, node, op: leaf(Counter(op.dim), node.dtype, ()),
    **dict.fromkeys(_METHODS_OF_INPUT, lambda build, node, op: _unary(build, node, _METHODS_OF_INPUT[op])),
    **dict.fromkeys(_METHODS_OF_A_AND_B, _of_a_and_b),
    ops.sin: _sin_or_cos,
    ops.cos: _sin_or_cos,
    ops.div: _divide,
    truncating_div: _divide_integers,
    ops.Where: _where,
    ops.Cast: lambda build, node, op: cast(build.operands_of(node)[0], operand_type(op.dtype)),
    idioms.Clip: _clip,
    idioms.hard_sigmoid: _hard_sigmoid,
    ops.Reshape: lambda build, node, op: build.operands_of(node)[0],
    ops.Transpose: lambda build, node, op: LAZY.transpose(*_first(build, node), op.order),
    ops.Broadcast: lambda build, node, op: LAZY.broadcast(*_first(build, node), op.shape),
    ops.Slice: lambda build, node, op: LAZY.slice(*_first(build, node), op),
    ops.Concat: lambda build, node, op: LAZY.concat(node, build.operands_of(node)),
    ops.Gather: _gather,
    ops.Reduce: _reduce,
    idioms.Mean: _reduce,
    ops.Softmax: _softmax,
    ops.CumSum: _cumsum,
    ops.LayerNorm: _layer_norm,
    ops.Linear: products.layer,
    ops.Conv: products.layer,
    ops.MatMul: products.matmul,
    ops.Pool: products.pool,
}
