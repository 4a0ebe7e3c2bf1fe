"""WebNN's operands as nodes. `backends/operands.py` explains how they are reshaped lazily."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palmtop.backends.operands import LazyOperands
from palmtop.graph import BOOL, FLOAT32, Array, Dim, DType, Node, Op, Shape, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize.ranks import MAX_RANK

FLOAT16: DType = np.dtype(np.float16)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)


@dataclass(frozen=True, eq=False)
class Call(Op):
    """A call of a method of `MLGraphBuilder`. Its arguments are in order, under their names in `opSupportLimits`.

    WebNN has no empty tensors. Where an operand is empty and the result is not, the result is filled with `if_empty`.
    """

    method: str
    arguments: Mapping[str, Any]
    if_empty: float = 0

    def operands(self) -> Iterator[tuple[str, Node]]:
        """Yield each operand among the arguments and options, with the name of its parameter."""
        for name, value in {**self.arguments, **self.arguments.get("options", {})}.items():
            items = value if isinstance(value, list) else [value]
            yield from ((name, x) for x in items if isinstance(x, Node))


@dataclass(frozen=True, eq=False)
class Stored(Op):
    """A constant in the weights. It is read only when they are written."""

    read: Callable[[], Array]


@dataclass(frozen=True)
class Counter(Op):
    """A constant that depends on the sizes, so the runtime fills it: `start`, `start + 1` and so on."""

    start: Dim


@dataclass(frozen=True)
class HostInput(Op):
    """The model's input with this index, which the runtime converts to the operand's type."""

    index: int


def operand_type(dtype: DType) -> DType:
    """WebNN holds booleans as uint8."""
    return UINT8 if dtype == BOOL else dtype


def leaf(op: Stored | Counter | HostInput, dtype: DType, shape: Shape) -> Node:
    return Node(op, (), dtype, shape)


def call(method: str, shape: Shape, dtype: DType | None = None, /, *, if_empty: float = 0, **arguments: Any) -> Node:
    """Return the result of a call. It has the type of the first operand, unless another is given."""
    op = Call(method, arguments, if_empty)
    operands = tuple(x for _, x in op.operands())
    return Node(op, operands, dtype or operands[0].dtype, shape)


def cast(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if isinstance(x.op, Stored) or (isinstance(x.op, Counter) and dtype in (FLOAT32, INT32)):
        return replace(x, dtype=dtype)
    return call("cast", x.shape, dtype, input=x, type=dtype.name)


class _WebNnOperands(LazyOperands):
    max_rank = MAX_RANK

    def is_reshape(self, x: Node) -> bool:
        return isinstance(x.op, Call) and x.op.method == "reshape"

    def emit_reshape(self, x: Node, shape: Shape) -> Node:
        if isinstance(x.op, Stored | Counter):
            return replace(x, shape=shape)
        return call("reshape", shape, input=x, newShape=shape)

    def emit_transpose(self, x: Node, order: tuple[int, ...]) -> Node:
        result = tuple(x.shape[axis] for axis in order)
        if isinstance(x.op, Stored):
            read, shape = x.op.read, dims.concrete(x.shape, {})
            return leaf(Stored(lambda: read().reshape(shape).transpose(order)), x.dtype, result)
        return call("transpose", result, input=x, options={"permutation": order})

    def emit_broadcast(self, x: Node, shape: Shape, target: Shape) -> Node:
        return call("expand", target, input=self.reshape(x, shape), newShape=target)

    def emit_slice(self, x: Node, op: ops.Slice) -> Node:
        axis, start, step = op.axis, op.start, abs(op.step)
        if op.step < 0:
            x = call("reverse", x.shape, input=x, options={"axes": [axis]})
            start = x.shape[axis] - 1 - start
        starts = with_axis((0,) * x.rank, axis, start)
        spans = with_axis(x.shape, axis, (op.length - 1) * step + 1)
        stride = dims.minimum(step, spans[axis])  # Chromium refuses one that is longer than the span
        options = {"strides": with_axis((1,) * x.rank, axis, stride)} if step > 1 else {}
        return call("slice", with_axis(x.shape, axis, op.length), input=x, starts=starts, sizes=spans, options=options)

    def emit_concat(self, parts: Sequence[Node], axis: int, result: Shape) -> Node:
        return call("concat", result, inputs=list(parts), axis=axis)

    def emit_gather(self, table: Node, axis: int, indices: Node, result: Shape) -> Node:
        return call("gather", result, input=table, indices=indices, options={"axis": axis})


LAZY = _WebNnOperands()
