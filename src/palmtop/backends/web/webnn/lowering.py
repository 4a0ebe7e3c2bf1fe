"""From the nodes of a graph to calls of `MLGraphBuilder`."""

import math

import numpy as np

from palmtop.backends.guards import Guard, guard_lookup
from palmtop.backends.web.webnn import products
from palmtop.backends.web.webnn.operands import (  # fmt: skip
    AXES,
    FLOAT16,
    INT32,
    Counted,
    Feed,
    Stored,
    call,
    cast,
    held_as,
    leaf,
    shaped,
    sliced,
    transposed,
)
from palmtop.backends.web.webnn.spelling import prepare, refusal
from palmtop.graph import FLOAT32, Constant, DType, Graph, Input, Node, Op, Shape, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.halves import choose_halves
from palmtop.passes.legalize.scalars import truncating_div
from palmtop.passes.matching import uniform

_UNARY: dict[Op, str] = {
    ops.neg: "neg", ops.absolute: "abs", ops.floor: "floor", ops.sqrt: "sqrt", ops.exp: "exp", ops.log: "log",
    ops.tanh: "tanh", ops.sin: "sin", ops.cos: "cos", ops.erf: "erf", ops.Gelu(): "gelu", idioms.relu: "relu",
    idioms.sigmoid: "sigmoid", idioms.hard_swish: "hardSwish",
}  # fmt: skip
_OF_A_AND_B: dict[Op, str] = {
    ops.add: "add", ops.sub: "sub", ops.mul: "mul", ops.div: "div", ops.power: "pow", ops.maximum: "max",
    ops.minimum: "min", ops.equal: "equal", ops.less: "lesser", ops.less_equal: "lesserOrEqual",
    ops.bit_and: "logicalAnd", ops.bit_or: "logicalOr", ops.bit_xor: "logicalXor", ops.bit_not: "logicalNot",
}  # fmt: skip
_REDUCTIONS = {ops.add: "reduceSum", ops.mul: "reduceProduct", ops.maximum: "reduceMax", ops.minimum: "reduceMin"}
_WIDEST_ANGLE = 2**24  # Chromium's sine is off by 2e-5 here, and by hundreds at 1e9


class Lowering:
    """`outputs` and `guarded` are operands. `origins` has the node that each operand was made for."""

    def __init__(self, graph: Graph, precision: str) -> None:
        self.graph, self._in_int8 = prepare(graph, precision), precision == "int8"
        self._computed, self._kept = choose_halves(self.graph) if precision == "fp16" else (set(), set())
        self._held: dict[Node, Node] = {}
        self._views: dict[tuple[Node, DType], Node] = {}
        self.origins: dict[Node, Node] = {}
        self.guarded: dict[tuple[Node, Guard], None] = {}
        self.refused = {node: reason for node in self.graph.nodes if (reason := refusal(node))}
        for node in self.graph.nodes:
            made = leaf(Counted(0), held_as(node.dtype), node.shape) if node in self.refused else self._lower(node)
            self._held[node] = cast(made, FLOAT16) if node in self._kept else made
            self._note_origin(self._held[node], node)
        self.outputs = [self._value(node) for node in self.graph.outputs.values()]

    def _note_origin(self, made: Node, node: Node) -> None:
        if made not in self.origins:
            self.origins[made] = node
            for source in made.inputs:
                self._note_origin(source, node)

    def _value(self, node: Node, *, in_half: bool = False) -> Node:
        """The operand in the node's own shape."""
        key = node, FLOAT16 if in_half and node.dtype == FLOAT32 else held_as(node.dtype)
        if key not in self._views:
            self._views[key] = shaped(cast(self._held[node], key[1]), node.shape)
        return self._views[key]

    def _lower(self, node: Node) -> Node:
        match node.op:
            case Constant(read):
                return leaf(Stored(read), held_as(node.dtype), node.shape)
            case Input():
                return leaf(Feed(self.graph.inputs.index(node)), held_as(node.dtype), node.shape)
            case ops.Iota():
                return leaf(Counted(0), node.dtype, node.shape)
            case ops.Size(dim):
                return leaf(Counted(dim), node.dtype, ())
            case ops.div if _is_average(node):
                return self._average(node.inputs[0], in_half=node.inputs[0] in self._computed)
        operands = [self._value(x, in_half=node in self._computed) for x in node.inputs]
        return (self._pointwise if isinstance(node.op, ops.Pointwise) else self._along_axes)(node, *operands)

    def _pointwise(self, node: Node, x: Node, *others: Node) -> Node:
        op, dtype = node.op, held_as(node.dtype)
        if isinstance(op, ops.Cast):
            return cast(x, dtype)
        whole, *shapes = AXES.merged(node.shape, x.shape, *(y.shape for y in others))
        x, *rest = map(shaped, (x, *others), shapes)
        match op:
            case ops.Where():
                return call("where", whole, rest[0].dtype, condition=x, trueValue=rest[0], falseValue=rest[1])
            case idioms.Clip(low, high):
                return call("clamp", whole, input=x, options={"minValue": float(low), "maxValue": float(high)})
            case idioms.hard_sigmoid:
                return call("hardSigmoid", whole, input=x, options={"alpha": 1 / 6, "beta": 0.5})
            case _ if op == truncating_div:
                return cast(call("div", whole, a=self._in_int32(x, node), b=self._in_int32(rest[0], node)), dtype)
            case ops.sin | ops.cos:
                self.guarded[cast(x, FLOAT32), Guard(-_WIDEST_ANGLE, _WIDEST_ANGLE, node.name or op.kind)] = None
                return call(_UNARY[op], whole, input=x)
            case _ if op in _UNARY:
                return call(_UNARY[op], whole, input=x)
        operands = dict(zip("ab", (x, *rest), strict=False))
        return call(_OF_A_AND_B[op], whole, x.dtype if dtype.kind == "f" else dtype, **operands)

    def _along_axes(self, node: Node, x: Node, *others: Node) -> Node:
        match op := node.op:
            case ops.Reshape():
                return x
            case ops.Transpose(order):
                return transposed(x, order)
            case ops.Broadcast():
                return call("expand", node.shape, input=x, newShape=node.shape)
            case ops.Slice(axis, start, length, step):
                return sliced(x, axis, start, length, step)
            case ops.Concat(axis):
                whole, place = AXES.around(node.shape, axis)
                parts = [shaped(y, AXES.around(y.shape, axis)[0]) for y in (x, *others)]
                return call("concat", whole, inputs=parts, axis=place)
            case ops.Gather(axis):
                (table, place), indices = AXES.around(x.shape, axis), self._indices(node)
                whole = with_axis(table, place, indices.size)
                return call("gather", whole, input=shaped(x, table), indices=indices, options={"axis": place})
            case ops.Reduce(combine):
                return _reduced(_REDUCTIONS[combine], x, node, op.identity(x.dtype))
            case idioms.Mean():
                return _reduced("reduceMean", x, node, math.nan)
            case ops.Softmax(axis):
                # Between two transposes that cancel, Chromium takes the wrong axis. A change of rank parts them.
                view: Shape = (dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :]))
                view = view[:2] if view[2] == 1 and x.rank != 2 else (*view, *[1] * (x.rank == 3))
                return call("softmax", view, input=shaped(x, view), axis=1)
            case ops.CumSum(axis):
                view, place = AXES.around(x.shape, axis)
                return call("cumulativeSum", view, input=shaped(x, view), axis=place)
            case ops.LayerNorm(epsilon):
                view = (dims.product(x.shape[:-1]), x.shape[-1])
                options = {
                    "scale": others[0],
                    "bias": others[1],
                    "axes": [1],
                    "epsilon": float(epsilon),
                }
                return call("layerNormalization", view, input=shaped(x, view), options=options)
            case ops.WeightedLayer():
                return products.layer(node, x, *others, in_int8=self._in_int8)
            case ops.MatMul():
                return products.matmul(node, x, *others)
            case ops.Pool(ops.add, window):
                mean = products.pool(node, op, x)
                return call(
                    "mul", mean.shape, a=mean, b=leaf(Stored(lambda: np.array(window.kernel_size)), x.dtype, ())
                )
        assert isinstance(op, ops.Pool), f"{node} was neither spelled out nor refused"
        return products.pool(node, op, x)

    def _average(self, total: Node, *, in_half: bool) -> Node:
        assert isinstance(total.op, ops.Pool)
        return products.pool(total, total.op, self._value(total.inputs[0], in_half=in_half))

    def _indices(self, gather: Node) -> Node:
        """WebNN clamps an index that is outside its table, so the host looks for those."""
        (source, guard), flat = guard_lookup(gather), (gather.inputs[1].size,)
        if guard:
            self.guarded[self._held[source], guard] = None
        if isinstance(fed := self._held[source].op, Feed):
            return leaf(fed, INT32, flat)
        return shaped(cast(self._held[source], INT32), flat)

    def _in_int32(self, x: Node, user: Node) -> Node:
        if x.dtype != INT32:
            self.guarded[x, Guard(-(2**31), 2**31, user.name or "A division")] = None
        return cast(x, INT32)


def _is_average(quotient: Node) -> bool:
    total, divisor = quotient.inputs
    is_sum = isinstance(total.op, ops.Pool) and total.op.combine == ops.add and total.shape == quotient.shape
    return is_sum and isinstance(total.op, ops.Pool) and uniform(divisor) == total.op.window.kernel_size


def _reduced(method: str, x: Node, node: Node, of_nothing: float) -> Node:
    shape, result = AXES.merged(x.shape, node.shape)
    if not (axes := [axis for axis, dim in enumerate(shape) if dim != result[axis]]):
        return x
    options = {"axes": axes, "keepDimensions": True}
    return call(method, result, None, of_nothing, input=shaped(x, shape), options=options)
