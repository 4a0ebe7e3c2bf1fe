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

    Each op declares its shape rule, its meaning in NumPy, its cost and, if it is fused, its decomposition.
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
        """Any sizes that its meaning depends on, other than the shapes of its operands and result."""
        return ()

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        """The type and shape of the result. Raises `GraphError` for operands that do not fit."""
        raise NotImplementedError

    def evaluate(self, sizes: Sizes, *inputs: Array) -> npt.ArrayLike:
        """The op's meaning, which every backend is tested against."""
        raise NotImplementedError

    def cost(self, node: Node) -> Dim:
        """Arithmetic operations, with a multiply-add as two. Moving data counts nothing."""
        return 0

    def decompose(self, *inputs: Node) -> Node | None:
        """The same result from simpler ops, or None if this op is a primitive."""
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
        """Whether its value could be worked out from theirs, knowing neither the inputs nor their sizes."""
        sizes = (*self.shape, *self.op.attribute_dims)
        return not isinstance(self.op, Input) and all(isinstance(dim, int) for dim in sizes)

    def load(self) -> Array:
        """A constant's value. Weights are read on each call, so hold one at a time."""
        assert isinstance(self.op, Constant), f"{self} is not a constant"
        return self.op.read()

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True)
class Input(Op):
    """A tensor that the caller gives. Left out, it is filled with `default`, if there is one."""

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
    array = np.asarray(value, dtype)
    return Constant(lambda: array, array.dtype, array.shape)(name=name)


def require(condition: object, problem: str, *types: DType) -> None:
    """`types` fill each `{}` of the problem, and only if there is one: NumPy is slow to spell them."""
    if not condition:
        raise GraphError(problem.format(*types) if types else problem)


def require_equal(left: Dim, right: Dim) -> None:
    if left != right:
        raise DimMismatchError(left, right)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. A symbolic dimension never counts as 1."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1:
                require_equal(result[axis], dim)
    return tuple(result)
