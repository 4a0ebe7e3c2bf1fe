"""From the nodes of a graph to NNAPI's operations, for one feature level.

NNAPI has no int64, and can do little with int32 and bool. So every tensor is held as float32, and the host checks
that the whole numbers which take part in arithmetic stay small enough to be exact.
"""

import numpy as np

from palmtop.backends.guards import Guard, guard_lookup
from palmtop.backends.nnapi import products
from palmtop.backends.nnapi.operands import (
    FUSING,
    INT32,
    Feed,
    Stored,
    around,
    call,
    filled,
    holding,
    merged,
    operand,
    real,
    repeated,
    shaped,
    sliced,
    transposed,
)
from palmtop.backends.nnapi.plan import MAX_AXES
from palmtop.backends.nnapi.spelling import FUSE_CODES, spell_out
from palmtop.graph import BOOL, FLOAT32, DType, Graph, Input, Node, Op, Shape, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize import idioms

_UNARY: dict[Op, str] = {
    ops.neg: "NEG", ops.absolute: "ABS", ops.floor: "FLOOR", ops.sqrt: "SQRT", ops.exp: "EXP", ops.log: "LOG",
    ops.tanh: "TANH", ops.sin: "SIN", idioms.sigmoid: "LOGISTIC", idioms.hard_swish: "HARD_SWISH",
}  # fmt: skip
_BINARY: dict[Op, str] = {
    ops.add: "ADD", ops.sub: "SUB", ops.mul: "MUL", ops.div: "DIV", ops.power: "POW", ops.maximum: "MAXIMUM",
    ops.minimum: "MINIMUM", ops.equal: "EQUAL", ops.less: "LESS",
}  # fmt: skip
_COMPARISONS = (ops.equal, ops.less)
_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.neg, ops.absolute, ops.matmul)


class _RefusalError(Exception):
    """Says why NNAPI cannot take a node."""


class Lowering:
    """`held` has the operand of each node, `guarded` what the host must check, and `refused` what has no operand."""

    def __init__(self, graph: Graph, level: int, relaxed: bool) -> None:
        self._inputs, self._level, self._relaxed = graph.inputs, level, relaxed
        self._exact = 2**11 if relaxed else 2**24  # whole numbers below it are never rounded
        self.held: dict[Node, Node] = {}
        self.layers: dict[Node, str] = {}  # the model's own name for what each operand came from
        self.guarded: dict[tuple[Node, Guard], None] = {}
        self._kept_exact: set[Node] = set()
        self.refused: dict[Node, str] = {}
        for node in graph.nodes:
            self._layer = node.name or node.op.kind
            try:
                self._name(self._operand(node))
            except _RefusalError as refusal:
                self.refused[node], self.held[node] = str(refusal), self._feed(None, node)
        for name, output in graph.outputs.items():
            self._layer = name
            self._keep_exact(output)

    def _name(self, made: Node) -> None:
        if made not in self.layers:
            self.layers[made] = self._layer
            for source in made.inputs:
                self._name(source)

    def _operand(self, node: Node) -> Node:
        if node not in self.held:
            _check_type(node)
            spelled = spell_out(node, self._level, self._relaxed)
            self.held[node] = self._operand(spelled) if spelled else self._lower(node, *map(self._operand, node.inputs))
            self._guard_arithmetic(node)
        return self.held[node]

    def _lower(self, node: Node, *inputs: Node) -> Node:
        op, x, shape = node.op, *((inputs[0], node.inputs[0].shape) if inputs else (node, ()))
        match op:
            case _ if node.is_constant:
                return operand(Stored(node, FLOAT32, holding(node.shape)))
            case Input():
                return self._feed(self._inputs.index(node), node)
            case ops.Iota():
                return self._feed(None, node)
            case ops.Size(dim):
                return real(dim)
            case ops.Cast(dtype) if dtype.kind in "iu" and node.inputs[0].dtype == FLOAT32:
                return call("CAST", x.shape, call("CAST", x.shape, x, dtype=INT32))
            case ops.Reshape() | ops.Cast():
                return x
            case ops.Transpose(order):
                return transposed(x, shape, order)
            case ops.Broadcast():
                return repeated(x, shape, node.shape)
            case ops.Slice(axis, start, length, step):
                return sliced(x, shape, axis, start, length, step)
            case ops.Concat(axis):
                parts = (shaped(y, around(part.shape, axis)[0]) for y, part in zip(inputs, node.inputs, strict=True))
                whole, place = around(node.shape, axis)
                return call("CONCATENATION", whole, *parts, place)
            case ops.Gather(axis):
                table, place = around(shape, axis)
                indices = self._indices(node, op)
                return call("GATHER", with_axis(table, place, indices.size), shaped(x, table), place, indices)
            case ops.Reduce(ops.add | ops.maximum as combine):
                return _reduced("REDUCE_SUM" if combine == ops.add else "REDUCE_MAX", x, shape, node.shape, True)
            case idioms.Mean():
                return _reduced("MEAN", x, shape, node.shape, 1)
            case ops.Softmax(axis):
                view, place = around(shape, axis)
                is_usual = len(view) % 2 == 0 and place == len(view) - 1  # all that drivers before level 3 take
                return call("SOFTMAX", view, shaped(x, view), real(1, ()), *([] if is_usual else [place]))
            case ops.Linear():
                return products.linear(node, *inputs)
            case ops.MatMul():
                return products.matmul(node, x, inputs[1], self._level)
            case ops.Conv():
                return products.convolution(node, op, *inputs)
            case ops.Pool(window=window):
                return products.max_pool(node, window, x)
            case ops.Where():
                chosen = (repeated(self.held[y], y.shape, node.shape) for y in node.inputs[1:])
                return call("SELECT", holding(node.shape), self._condition(node), *chosen)
            case _ if op in _COMPARISONS:
                truth = self._binary(node, BOOL)
                return call("SELECT", truth.shape, truth, filled(1, truth.shape), filled(0, truth.shape))
            case _ if op in _BINARY:
                return self._binary(node, FLOAT32)
            case _ if op in _UNARY:
                return call(_UNARY[op], x.shape, x)
            case _ if op in FUSE_CODES:
                return call("MUL", x.shape, x, real(1), FUSE_CODES[op])  # until it is fused with what made `x`
        raise _RefusalError(f"NNAPI has no such operation on {(node.inputs[0] if inputs else node).dtype}")

    def _feed(self, tensor: int | None, node: Node) -> Node:
        return operand(Feed(tensor, FLOAT32, holding(node.shape)))

    def _binary(self, node: Node, dtype: DType) -> Node:
        whole, *parts = merged(node.shape, *(x.shape for x in node.inputs))
        sides = (
            shaped(self.held[x], part) if len(whole) <= MAX_AXES else repeated(self.held[x], part, whole)
            for x, part in zip(node.inputs, parts, strict=True)
        )
        name = _BINARY[node.op]
        return call(name, holding(whole), *sides, *[products.NO_ACTIVATION] * (name in FUSING), dtype=dtype)

    def _condition(self, choice: Node) -> Node:
        condition = choice.inputs[0]
        if condition.op in _COMPARISONS and condition.shape == choice.shape and choice.rank <= MAX_AXES:
            return self.held[condition].inputs[0]
        spread = repeated(self.held[condition], condition.shape, choice.shape)
        return call("LESS", spread.shape, real(0), spread, dtype=BOOL)

    def _indices(self, gather: Node, op: ops.Gather) -> Node:
        """In int32, and certain to be inside the table, because a driver need not check."""
        table, indices = gather.inputs
        rows, flat, (source, guard) = table.shape[op.axis], (indices.size,), guard_lookup(gather)
        if guard is None:
            return operand(Stored(source, INT32, flat))
        if isinstance(source.op, Input):
            return operand(Feed(self._inputs.index(source), INT32, flat, guard))
        if dims.bounds(rows)[0] > self._exact:
            raise _RefusalError(f"computed indices are exact only below {self._exact} in this precision")
        self.guarded[self.held[indices], guard] = None
        if not dims.at_most(rows, self._exact):
            self._keep_exact(indices)
        places = shaped(self.held[indices], flat)
        if op.wraps:
            is_negative = call("LESS", flat, places, real(0), dtype=BOOL)
            places = call("SELECT", flat, is_negative, call("ADD", flat, places, real(rows), 0), places)
        clamped = call("MINIMUM", flat, call("MAXIMUM", flat, places, real(0)), real(rows - 1))
        return call("CAST", flat, clamped, dtype=INT32)

    def _guard_arithmetic(self, node: Node) -> None:
        """Rounding keeps numbers in order, so moving, choosing and comparing with an exact constant need no guard."""
        op = node.op
        if op in _ARITHMETIC or isinstance(op, ops.CumSum) or (isinstance(op, ops.Reduce) and op.combine == ops.add):
            checked = [*node.inputs, node]
        elif isinstance(op, ops.Cast) and not np.can_cast(node.inputs[0].dtype, node.dtype):
            checked = [node]
        else:
            checked = list(node.inputs) if op in _COMPARISONS and not any(map(self._is_exact, node.inputs)) else []
        for x in checked:
            self._keep_exact(x)

    def _is_exact(self, node: Node) -> bool:
        if node.dtype.kind not in "iu" or (isinstance(node.op, ops.Cast) and node.inputs[0].dtype == BOOL):
            return True
        return node.is_constant and bool((np.abs(node.load().astype(float)) < self._exact).all())

    def _keep_exact(self, node: Node) -> None:
        if node not in self._kept_exact and not self._is_exact(node):
            self._kept_exact.add(node)
            limits = np.iinfo(node.dtype)
            guard = Guard(max(limits.min, 1 - self._exact), min(limits.max + 1, self._exact), self._layer)
            self.guarded[self.held[node], guard] = None


def _check_type(node: Node) -> None:
    if isinstance(node.op, ops.WeightedLayer) and node.inputs[0].dtype.kind == "u":
        raise _RefusalError("quantised layers are not lowered; use the float model")
    if odd := [x.dtype for x in (node, *node.inputs) if x.dtype != FLOAT32 and x.dtype.kind not in "biu"]:
        raise _RefusalError(f"{odd[0]} tensors are not supported")
    if 0 in node.shape:
        raise _RefusalError("NNAPI has no empty tensors")


def _reduced(name: str, x: Node, shape: Shape, result: Shape, keep: bool | int) -> Node:
    shape, result = merged(shape, result)
    axes = tuple(axis for axis, dim in enumerate(shape) if dim != result[axis])
    if axes and len(shape) <= MAX_AXES:
        return call(name, result, shaped(x, shape), axes, keep)
    for axis in axes:
        view, place = around(shape, axis)
        x, shape = _reduced(name, x, view, with_axis(view, place, 1), keep), with_axis(shape, axis, 1)
    return x
