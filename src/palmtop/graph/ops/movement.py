"""Ops that rearrange, select or number elements without arithmetic. Axes are never negative."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from palmtop.errors import InputError
from palmtop.graph import dims
from palmtop.graph.dims import Dim, Shape, Sizes
from palmtop.graph.node import INT64, Array, DType, Node, Op, broadcast_shapes, require, require_equal


def require_axis(axis: int, x: Node) -> None:
    require(0 <= axis < x.rank, f"a tensor of shape {list(x.shape)} has no axis {axis}")


def with_axis(shape: Shape, axis: int, *replacement: Dim) -> Shape:
    """`shape` with one axis replaced by the given dimensions, which may be several or none."""
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


@dataclass(frozen=True)
class Size(Op):
    """The value of a dimension, as an int64 scalar."""

    dim: Dim

    @property
    def attribute_dims(self) -> Shape:
        return (self.dim,)

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return INT64, ()

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return dims.evaluate(self.dim, sizes)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ... up to `length` - 1, in int64."""

    length: Dim

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return INT64, (self.length,)

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return np.arange(dims.evaluate(self.length, sizes))


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        require_equal(inputs[0].size, dims.product(self.shape))
        return inputs[0].dtype, self.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return inputs[0].reshape(dims.concrete(self.shape, sizes))


@dataclass(frozen=True)
class Transpose(Op):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is not an order of {x.rank} axes")
        return x.dtype, tuple(x.shape[axis] for axis in self.order)

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        fits = broadcast_shapes(x.shape, self.shape) == self.shape
        require(fits, f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return x.dtype, self.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], dims.concrete(self.shape, sizes))


@dataclass(frozen=True)
class Slice(Op):
    """`length` elements along one axis, from `start`, `step` apart. The caller must keep them inside the axis."""

    axis: int
    start: Dim
    length: Dim
    step: int = 1

    @property
    def attribute_dims(self) -> Shape:
        return (self.start,)

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require_axis(self.axis, x)
        return x.dtype, with_axis(x.shape, self.axis, self.length)

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        start, length = dims.concrete((self.start, self.length), sizes)
        return inputs[0].take(start + self.step * np.arange(length), self.axis)


VIEWS = (Reshape, Transpose, Broadcast, Slice)
"""The ops that compute nothing, and that a backend can often express as an offset and strides into the operand."""


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        first = inputs[0]
        require_axis(self.axis, first)
        for x in inputs:
            require((x.dtype, x.rank) == (first.dtype, first.rank), "cannot join tensors of different types or ranks")
            for ours, theirs in zip(with_axis(first.shape, self.axis), with_axis(x.shape, self.axis), strict=True):
                require_equal(ours, theirs)
        return first.dtype, with_axis(first.shape, self.axis, sum(x.shape[self.axis] for x in inputs))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Gather(Op):
    """Looks up int64 indices in one axis of a table. The operands are the table and the indices.

    An index outside the table is an error. With `wraps`, a negative index counts from the end.
    """

    axis: int = 0
    wraps: bool = False

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        table, indices = inputs
        require_axis(self.axis, table)
        require(indices.dtype == INT64, f"indices must be int64, not {indices.dtype}")
        return table.dtype, with_axis(table.shape, self.axis, *indices.shape)

    def min_index(self, rows: int) -> int:
        return -rows if self.wraps else 0

    def first_bad_index(self, table_shape: Shape, indices: Array) -> int | None:
        """The first index that lies outside a table of this fixed shape, or None if they all lie inside it."""
        rows = dims.fixed(table_shape[self.axis])
        outside = indices[(indices < self.min_index(rows)) | (indices >= rows)]
        return int(outside[0]) if outside.size else None

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        table, indices = inputs
        if (index := self.first_bad_index(table.shape, indices)) is not None:
            raise InputError(f"index {index} is outside a table of {table.shape[self.axis]} rows")
        return table.take(indices, self.axis)


def positions(shape: Sequence[Dim], axis: int) -> Node:
    """Each element's position along `axis`, ready to broadcast to `shape`."""
    return Reshape((shape[axis], *[1] * (len(shape) - axis - 1)))(Iota(shape[axis])())


def repeat_each(x: Node, axis: int, times: Dim) -> Node:
    """Repeat each element `times` times along `axis`, as `np.repeat` does."""
    if times == 1:
        return x
    spaced = Reshape(with_axis(x.shape, axis, x.shape[axis], 1))(x)
    repeated = Broadcast(with_axis(x.shape, axis, x.shape[axis], times))(spaced)
    return Reshape(with_axis(x.shape, axis, x.shape[axis] * times))(repeated)
