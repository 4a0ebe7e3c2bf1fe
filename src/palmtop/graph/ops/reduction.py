"""Ops that combine elements along axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from palmtop.graph.dims import Dim, Shape, Sizes, product
from palmtop.graph.node import Array, DType, Node, Op, broadcast_shapes, require, require_equal
from palmtop.graph.ops.movement import Size, positions, require_axis
from palmtop.graph.ops.pointwise import Cast, Elementwise, Formula, add, div, exp, log, maximum, minimum, mul, sqrt, sub


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces `axes` with `add`, `mul`, `maximum` or `minimum`, in any order. They stay in the shape, with size 1."""

    combine: Elementwise
    axes: tuple[int, ...]

    def identity(self, dtype: DType) -> float:
        """The result of reducing no elements."""
        lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return {add: 0, mul: 1, maximum: lowest, minimum: highest}[self.combine]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require(x.dtype.kind in self.combine.dtype_kinds, f"cannot reduce {x.dtype} with {self.combine.name}")
        for axis in self.axes:
            require_axis(axis, x)
        return x.dtype, tuple(1 if axis in self.axes else dim for axis, dim in enumerate(x.shape))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        (x,) = inputs
        assert isinstance(self.combine.function, np.ufunc)
        return self.combine.function.reduce(x, self.axes, x.dtype, keepdims=True, initial=self.identity(x.dtype))

    def cost(self, node: Node) -> Dim:
        return node.inputs[0].size


@dataclass(frozen=True)
class ReduceFormula(Op):
    """A `Reduce` of a formula whose values are never stored.

    With `uses_position`, it reduces one axis, and each element's position along that axis is one more input of the
    formula, after the operands. That is how an argmax avoids storing a tensor of positions.
    """

    reduce: Reduce
    formula: Formula = Formula()
    uses_position: bool = False

    @property
    def kind(self) -> str:
        return self.reduce.kind

    @staticmethod
    def unreduced_shape(operands: Sequence[Node]) -> Shape:
        """The shape of the formula's values, before they are reduced."""
        return broadcast_shapes(*(x.shape for x in operands))

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        result = self.decompose(*inputs)
        return result.dtype, result.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        if self.uses_position:
            shape = np.broadcast_shapes(*(x.shape for x in inputs))
            inputs = (*inputs, np.indices(shape, np.int64, sparse=True)[self.reduce.axes[0]])
        return self.reduce.evaluate(sizes, self.formula.evaluate(sizes, *inputs))

    def cost(self, node: Node) -> Dim:
        values = self.decompose(*node.inputs).inputs[0]
        return values.size + self.formula.cost(values)

    def decompose(self, *inputs: Node) -> Node:
        if self.uses_position:
            inputs = (*inputs, positions(self.unreduced_shape(inputs), self.reduce.axes[0]))
        return self.reduce(self.formula(*inputs))


def mean(x: Node, axes: tuple[int, ...]) -> Node:
    count = product(x.shape[axis] for axis in axes)
    return div(Reduce(add, axes)(x), count if isinstance(count, int) else Cast(x.dtype)(Size(count)()))


@dataclass(frozen=True)
class CumSum(Op):
    """The inclusive cumulative sum along an axis."""

    axis: int

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require_axis(self.axis, x)
        require(x.dtype.kind in add.dtype_kinds, f"cannot add up {x.dtype}")
        return x.dtype, x.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return np.cumsum(inputs[0], self.axis, inputs[0].dtype)

    def cost(self, node: Node) -> Dim:
        return node.size


@dataclass(frozen=True)
class _SoftmaxBase(Op):
    axis: int

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require_axis(self.axis, x)
        require(x.dtype.kind == "f", f"softmax does not take {x.dtype}")
        return x.dtype, x.shape

    def cost(self, node: Node) -> Dim:
        return 5 * node.size


@dataclass(frozen=True)
class Softmax(_SoftmaxBase):
    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        weights = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True, initial=-np.inf))
        return weights / weights.sum(self.axis, keepdims=True)

    def decompose(self, *inputs: Node) -> Node:
        (x,) = inputs
        weights = exp(sub(x, Reduce(maximum, (self.axis,))(x)))
        return div(weights, Reduce(add, (self.axis,))(weights))


@dataclass(frozen=True)
class LogSoftmax(_SoftmaxBase):
    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        shifted = inputs[0] - inputs[0].max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def decompose(self, *inputs: Node) -> Node:
        (x,) = inputs
        shifted = sub(x, Reduce(maximum, (self.axis,))(x))
        return sub(shifted, log(Reduce(add, (self.axis,))(exp(shifted))))


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalises the last axis. The operands are x, then gamma and beta, which are vectors as long as that axis."""

    epsilon: float

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        x, *vectors = inputs
        require(x.dtype.kind == "f" and x.rank, f"cannot normalise {x.dtype}{list(x.shape)}")
        for vector in vectors:
            require((vector.dtype, vector.rank) == (x.dtype, 1), f"gamma and beta must be vectors of {x.dtype}")
            require_equal(vector.shape[0], x.shape[-1])
        return x.dtype, x.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        x, gamma, beta = (array.astype(np.float64) for array in inputs)
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + self.epsilon) * gamma + beta

    def cost(self, node: Node) -> Dim:
        return 7 * node.size

    def decompose(self, *inputs: Node) -> Node:
        x, gamma, beta = inputs
        last = (x.rank - 1,)
        centred = sub(x, mean(x, last))
        deviation = sqrt(add(mean(mul(centred, centred), last), self.epsilon))
        return add(mul(div(centred, deviation), gamma), beta)
