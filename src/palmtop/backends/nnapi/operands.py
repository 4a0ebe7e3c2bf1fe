"""NNAPI's operands and operations as nodes, and the ways to move their elements within its limit of four axes.

A node here holds a tensor's elements in order, in whatever shape its operation gave. Each reader asks for the shape
that it needs, so a reshape costs nothing until it is read, and a tensor of five axes never exists.
"""

from dataclasses import dataclass, replace

import numpy as np

from palmtop.backends.axes import AxisLimit
from palmtop.backends.guards import Guard
from palmtop.backends.nnapi.plan import MAX_AXES, Type
from palmtop.graph import BOOL, FLOAT32, Dim, DType, Node, Op, Shape, constant, dims
from palmtop.graph.ops.movement import with_axis

INT32: DType = np.dtype(np.int32)
TENSOR_TYPES = {FLOAT32: Type.TENSOR_FLOAT32, INT32: Type.TENSOR_INT32, BOOL: Type.TENSOR_BOOL8}
SCALAR_TYPES = {FLOAT32: Type.FLOAT32, INT32: Type.INT32, BOOL: Type.BOOL}
FUSING = ("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D")
_AXES = AxisLimit(MAX_AXES)
around, merged = _AXES.around, _AXES.merged


@dataclass(frozen=True)
class Call(Op):
    """An operation. Like `Feed` and `Stored`, it states its shape, so that equal ops give equal operands."""

    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Numbers(Op):
    """A parameter that is worked out from the sizes."""

    values: Shape
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Stored(Op):
    """A constant in the weights. Seen as a matrix of `turned_rows`, it is stored transposed."""

    source: Node
    dtype: DType
    shape: Shape
    turned_rows: int = 1


@dataclass(frozen=True)
class Feed(Op):
    """As an input `Port`."""

    tensor: int | None
    dtype: DType
    shape: Shape
    guard: Guard | None = None


def operand(op: Call | Numbers | Stored | Feed, *inputs: Node) -> Node:
    return Node(op, inputs, op.dtype, op.shape)


def call(name: str, shape: Shape, *inputs: Node | Dim | Shape, dtype: DType = FLOAT32) -> Node:
    """A bool or a dimension among the inputs is a scalar parameter, and a tuple is a vector of them."""
    return operand(Call(name, dtype, shape), *map(_parameter, inputs))


def _parameter(value: Node | Dim | Shape) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, tuple):
        return operand(Numbers(value, INT32, (len(value),)))
    return operand(Numbers((value,), BOOL if isinstance(value, bool) else INT32, ()))


def real(value: Dim, shape: Shape = (1,)) -> Node:
    return operand(Numbers((value,), FLOAT32, shape))


def filled(value: int, shape: Shape) -> Node:
    """One value throughout. A bias of fixed length is stored, because most drivers take no other."""
    if len(shape) == 1 and isinstance(shape[0], int):
        return operand(Stored(constant(np.full(shape[0], value, FLOAT32)), FLOAT32, shape))
    return repeated(real(value), (1,), shape)


def holding(shape: Shape) -> Shape:
    """The shape itself, if NNAPI takes it."""
    return shape if 0 < len(shape) <= MAX_AXES else (dims.product(shape),)


def shaped(x: Node, shape: Shape) -> Node:
    shape = holding(shape)
    if x.shape == shape:
        return x
    if isinstance(x.op, Stored | Numbers):
        return operand(replace(x.op, shape=shape))
    if isinstance(x.op, Call) and x.op.name == "RESHAPE":
        return shaped(x.inputs[0], shape)
    return call("RESHAPE", shape, x, shape)


def repeated(x: Node, shape: Shape, target: Shape) -> Node:
    """`x`, which stands for `shape`, broadcast to the target."""
    shape = (*[1] * (len(target) - len(shape)), *shape)
    if len(target) > MAX_AXES:
        for axis, length in enumerate(target):
            view, place = around(shape, axis)
            x, shape = repeated(x, view, with_axis(view, place, length)), with_axis(shape, axis, length)
    elif shape != target:
        x = call(
            "TILE", target, shaped(x, shape), tuple(1 if a == b else b for a, b in zip(shape, target, strict=True))
        )
    return shaped(x, target)


def transposed(x: Node, shape: Shape, order: tuple[int, ...]) -> Node:
    """Beyond four axes, they are moved to the back one at a time."""
    if (moved := [axis for axis in order if shape[axis] != 1]) == sorted(moved):
        return x
    if isinstance(x.op, Stored) and x.op.turned_rows == 1 and order == (1, 0):
        return operand(replace(x.op, shape=shape[::-1], turned_rows=dims.fixed(shape[0])))
    if len(shape) <= MAX_AXES:
        return call("TRANSPOSE", tuple(shape[axis] for axis in order), shaped(x, shape), order)
    for view in _AXES.moves(shape, order):
        x = transposed(x, view, (0, 2, 1))
    return x


def sliced(x: Node, shape: Shape, axis: int, start: Dim, length: Dim, step: int = 1) -> Node:
    shape, axis = around(shape, axis)
    last, rank = start + (length - 1) * step, len(shape)
    end = last + 1 if step > 0 else last - 1 - shape[axis]  # counted from the end, because -1 would be the last place
    bounds = with_axis((0,) * rank, axis, start), with_axis(shape, axis, end), with_axis((1,) * rank, axis, step)
    return call("STRIDED_SLICE", with_axis(shape, axis, length), shaped(x, shape), *bounds, 0, 0, 0)
