"""NNAPI's operands and operations as nodes. `backends/operands.py` explains how they are reshaped lazily."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from palmtop.backends.guards import Guard
from palmtop.backends.nnapi.plan import MAX_RANK, OperandCode
from palmtop.backends.operands import LazyOperands
from palmtop.graph import BOOL, FLOAT32, Dim, DType, Node, Op, Shape, constant, dims, ops
from palmtop.graph.ops.movement import with_axis

INT32: DType = np.dtype(np.int32)
TENSOR_TYPES = {FLOAT32: OperandCode.TENSOR_FLOAT32, INT32: OperandCode.TENSOR_INT32, BOOL: OperandCode.TENSOR_BOOL8}
SCALAR_TYPES = {FLOAT32: OperandCode.FLOAT32, INT32: OperandCode.INT32, BOOL: OperandCode.BOOL}

FUSES_ACTIVATION = ("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D")
"""The operations that have a parameter for an activation to apply to their result."""
NO_ACTIVATION = 0


@dataclass(frozen=True)
class Call(Op):
    """An NNAPI operation. Like the other ops here, it states its type and shape, so equal ops give equal operands."""

    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Parameter(Op):
    """A small constant whose values may depend on the sizes, so the runtime works them out."""

    values: Shape
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Stored(Op):
    """A constant in the weights. `source` is viewed as a matrix of `source_rows` rows, and stored transposed."""

    source: Node
    dtype: DType
    shape: Shape
    source_rows: int = 1


@dataclass(frozen=True)
class HostInput(Op):
    """An operand that the runtime fills before each run. `tensor` and `guard` are as in `Port`."""

    tensor: int | None
    dtype: DType
    shape: Shape
    guard: Guard | None = None


def operand(op: Call | Parameter | Stored | HostInput, *inputs: Node) -> Node:
    return Node(op, inputs, op.dtype, op.shape)


def call(name: str, shape: Shape, *inputs: Node | Dim | Shape, dtype: DType = FLOAT32) -> Node:
    """Return the result of an operation. A bool or a size among the inputs is a scalar, and a tuple is a vector."""
    return operand(Call(name, dtype, shape), *map(_as_operand, inputs))


def _as_operand(value: Node | Dim | Shape) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, tuple):
        return operand(Parameter(value, INT32, (len(value),)))
    return operand(Parameter((value,), BOOL if isinstance(value, bool) else INT32, ()))


def float_constant(value: Dim, shape: Shape = (1,)) -> Node:
    return operand(Parameter((value,), FLOAT32, shape))


def filled(value: int, shape: Shape) -> Node:
    """Return a tensor of one value. A vector of fixed length is stored, because most drivers take no other bias."""
    if len(shape) == 1 and isinstance(shape[0], int):
        return operand(Stored(constant(np.full(shape[0], value, FLOAT32)), FLOAT32, shape))
    return LAZY.broadcast(float_constant(value), (1,), shape)


class _NnapiOperands(LazyOperands):
    max_rank = MAX_RANK

    def operand_shape(self, shape: Shape) -> Shape:
        """A scalar, or a tensor with too many axes, is held as a vector."""
        return shape if 0 < len(shape) <= MAX_RANK else (dims.product(shape),)

    def is_reshape(self, x: Node) -> bool:
        return isinstance(x.op, Call) and x.op.name == "RESHAPE"

    def emit_reshape(self, x: Node, shape: Shape) -> Node:
        if isinstance(x.op, Stored | Parameter):
            return operand(replace(x.op, shape=shape))
        return call("RESHAPE", shape, x, shape)

    def emit_transpose(self, x: Node, order: tuple[int, ...]) -> Node:
        result = tuple(x.shape[axis] for axis in order)
        if isinstance(x.op, Stored) and x.op.source_rows == 1 and order == (1, 0):
            return operand(replace(x.op, shape=result, source_rows=dims.fixed(x.shape[0])))
        return call("TRANSPOSE", result, x, order)

    def emit_broadcast(self, x: Node, shape: Shape, target: Shape) -> Node:
        shape = (1,) * (len(target) - len(shape)) + shape
        repeats = tuple(1 if old == new else new for old, new in zip(shape, target, strict=True))
        return call("TILE", target, self.reshape(x, shape), repeats)

    def emit_slice(self, x: Node, op: ops.Slice) -> Node:
        last = op.start + (op.length - 1) * op.step
        # Going backwards, the end is counted from the back, because -1 would mean the last element.
        end = last + 1 if op.step > 0 else last - 1 - x.shape[op.axis]
        starts = with_axis((0,) * x.rank, op.axis, op.start)
        ends = with_axis(x.shape, op.axis, end)
        strides = with_axis((1,) * x.rank, op.axis, op.step)
        no_masks = (0, 0, 0)
        return call("STRIDED_SLICE", with_axis(x.shape, op.axis, op.length), x, starts, ends, strides, *no_masks)

    def emit_concat(self, parts: Sequence[Node], axis: int, result: Shape) -> Node:
        return call("CONCATENATION", result, *parts, axis)

    def emit_gather(self, table: Node, axis: int, indices: Node, result: Shape) -> Node:
        return call("GATHER", result, table, axis, indices)


LAZY = _NnapiOperands()
