"""Ops, and the immutable nodes that apply them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from palmtop.errors import ModelError
from palmtop.graph.dims import Dim, Shape, Sizes, product

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)


class GraphError(ModelError):
    """An op was given operands that it cannot take."""


class DimMismatchError(GraphError):
    """Two dimensions must be equal and are not known to be. An importer may learn from the pair."""

    def __init__(self, left: Dim, right: Dim) -> None:
        super().__init__(f"sizes {left} and {right} do not match")
        self.left, self.right = left, right


class Op:
    """An operation and its attributes. Calling it on nodes makes a node.

    Each op declares its shape rule (`infer`), its reference implementation in NumPy (`evaluate`), its `cost` and, if it
    can be built from simpler ops, its decomposition (`decompose`).
    Ops are frozen dataclasses, so equal ops on the same operands compute the same value.
    """

    def __call__(self, *inputs: Node, name: str = "") -> Node:
        return Node(self, inputs, *self.infer(*inputs), name)

    @property
    def kind(self) -> str:
        """What messages and reports call this op."""
        return type(self).__name__

    @property
    def attribute_dims(self) -> Shape:
        """The dimensions among the op's attributes that do not show in its shapes, such as the start of a slice."""
        return ()

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        """The type and shape of the result. Raises `GraphError` for operands that do not fit."""
        raise NotImplementedError

    def evaluate(self, sizes: Sizes, *inputs: Array) -> npt.ArrayLike:
        """Compute the result in NumPy, with `sizes` giving each symbol's value. Backends are tested against this."""
        raise NotImplementedError

    def cost(self, node: Node) -> Dim:
        """The number of arithmetic operations in `node`. A multiply-add counts as two, and moving data as none."""
        return 0

    def decompose(self, *inputs: Node) -> Node | None:
        """Build the same result from simpler ops, or return None if this op is a primitive."""
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One tensor: an op applied to other nodes. `name` is the model's own name for the layer."""

    op: Op
    inputs: tuple[Node, ...]
    dtype: DType
    shape: Shape
    name: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, Constant)

    @property
    def is_foldable(self) -> bool:
        """Whether the node's value can be computed from its operands' values, with no input and no symbolic size."""
        sizes = (*self.shape, *self.op.attribute_dims)
        return not isinstance(self.op, Input) and all(isinstance(dim, int) for dim in sizes)

    def load(self) -> Array:
        """Return the value of a constant. Weights are read from disk on each call, so hold only one at a time."""
        assert isinstance(self.op, Constant), f"{self} is not a constant"
        return self.op.read()

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True)
class Input(Op):
    """A tensor that the caller gives. One that has a `default` may be left out, and is then filled with that value."""

    name: str
    dtype: DType
    shape: Shape
    default: int | None = None

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return self.dtype, self.shape


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A tensor known at compile time. It is read on demand, so a graph does not hold its weights in memory."""

    read: Callable[[], Array]
    dtype: DType
    shape: tuple[int, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return self.dtype, self.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return self.read()


def constant(value: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Node:
    """Make a constant node from an array or a number that is already in memory."""
    array = np.asarray(value, dtype)
    return Constant(lambda: array, array.dtype, array.shape)(name=name)


def require(condition: object, problem: str, *types: DType) -> None:
    """Raise `GraphError` with the message `problem` unless `condition` holds.

    `types` fill the `{}` in the message. They are passed apart so that they are formatted only on failure, because
    NumPy is slow to print a dtype.
    """
    if not condition:
        raise GraphError(problem.format(*types) if types else problem)


def require_equal(left: Dim, right: Dim) -> None:
    if left != right:
        raise DimMismatchError(left, right)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast by NumPy's rule. A symbolic dimension never counts as 1, even if it may be 1 at run time."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1:
                require_equal(result[axis], dim)
    return tuple(result)
