"""WebNN's operands as nodes. Each holds a tensor's elements in order, and a reader asks for the shape that it needs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from palmtop.backends.axes import AxisLimit
from palmtop.graph import BOOL, FLOAT32, Array, Dim, DType, Node, Op, Shape, dims
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.legalize.ranks import MAX_AXES

FLOAT16, INT8, UINT8, INT32 = map(np.dtype, ("f2", "i1", "u1", "i4"))
AXES = AxisLimit(MAX_AXES)


@dataclass(frozen=True, eq=False)
class Call(Op):
    """A method of `MLGraphBuilder`. Its arguments are in order, and operands go by their names in `opSupportLimits`.

    WebNN has no empty tensors. Where an operand is empty and the result is not, the result is `of_nothing` throughout.
    """

    method: str
    arguments: Mapping[str, Any]
    of_nothing: float = 0

    def operands(self) -> Iterator[tuple[str, Node]]:
        for name, value in {**self.arguments, **self.arguments.get("options", {})}.items():
            yield from ((name, x) for x in (value if isinstance(value, list) else [value]) if isinstance(x, Node))


@dataclass(frozen=True, eq=False)
class Stored(Op):
    """A constant in the weights. It is read only when they are written."""

    read: Callable[[], Array]


@dataclass(frozen=True)
class Counted(Op):
    """A constant that depends on the sizes: `start`, `start + 1` and so on."""

    start: Dim


@dataclass(frozen=True)
class Feed(Op):
    """The model's input at this place, converted to the operand's type."""

    place: int


def held_as(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


def leaf(op: Stored | Counted | Feed, dtype: DType, shape: Shape) -> Node:
    return Node(op, (), dtype, shape)


def call(method: str, shape: Shape, dtype: DType | None = None, of_nothing: float = 0, /, **arguments: Any) -> Node:
    """The result has the type of the first operand, unless another is given."""
    op = Call(method, arguments, of_nothing)
    operands = tuple(x for _, x in op.operands())
    return Node(op, operands, dtype or operands[0].dtype, shape)


def reshape(x: Node, shape: Shape) -> Node:
    return call("reshape", shape, input=x, newShape=shape)


def shaped(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if isinstance(x.op, Stored | Counted):
        return replace(x, shape=shape)
    return shaped(x.inputs[0], shape) if isinstance(x.op, Call) and x.op.method == "reshape" else reshape(x, shape)


def cast(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if isinstance(x.op, Stored) or (isinstance(x.op, Counted) and dtype in (FLOAT32, INT32)):
        return replace(x, dtype=dtype)
    return call("cast", x.shape, dtype, input=x, type=dtype.name)


def transposed(x: Node, order: tuple[int, ...]) -> Node:
    shape = x.shape
    moved = [axis for axis in order if shape[axis] != 1]
    if moved == sorted(moved):
        return x
    result = tuple(shape[axis] for axis in order)
    if isinstance(stored := x.op, Stored):
        return leaf(Stored(lambda: stored.read().reshape(dims.concrete(shape, {})).transpose(order)), x.dtype, result)
    return call("transpose", result, input=x, options={"permutation": order})


def sliced(x: Node, axis: int, start: Dim, length: Dim, step: int = 1) -> Node:
    shape, axis = AXES.around(x.shape, axis)
    x, rank = shaped(x, shape), len(shape)
    if step < 0:
        x, start, step = call("reverse", shape, input=x, options={"axes": [axis]}), shape[axis] - 1 - start, -step
    starts, spans = with_axis((0,) * rank, axis, start), with_axis(shape, axis, (length - 1) * step + 1)
    stride = dims.minimum(step, spans[axis])  # Chromium refuses one that is longer than the span
    options = {"strides": with_axis((1,) * rank, axis, stride)} if step > 1 else {}
    return call("slice", with_axis(shape, axis, length), input=x, starts=starts, sizes=spans, options=options)
