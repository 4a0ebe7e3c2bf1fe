"""Recognises the short expressions that engines have a single op for, such as ReLU and a mean.

palmtop's own kernels fuse these from primitives. An engine that was handed the primitives would run each separately.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from palmtop.graph import FLOAT32, Array, Dim, DType, Graph, Node, Op, Shape, Sizes, dims, ops, rewrite
from palmtop.passes.matching import as_scaled, either_order, uniform

ACTIVATIONS: Mapping[str, Callable[[Array], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


class _Unary(ops.Pointwise):
    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return inputs[0].dtype, inputs[0].shape


@dataclass(frozen=True)
class Activation(_Unary):
    """The activation function that `ACTIVATIONS` has under this name."""

    name: str

    @property
    def kind(self) -> str:
        return self.name

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return ACTIVATIONS[self.name](inputs[0])


@dataclass(frozen=True)
class Clip(_Unary):
    low: float
    high: float

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return np.clip(inputs[0], self.low, self.high)


@dataclass(frozen=True)
class Mean(Op):
    """The mean over `axes`, which stay in the shape with a length of 1."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return ops.Reduce(ops.add, self.axes).infer(*inputs)

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return inputs[0].mean(self.axes, keepdims=True)

    def cost(self, node: Node) -> Dim:
        return node.inputs[0].size


relu, sigmoid, silu, hard_sigmoid, hard_swish = map(Activation, ACTIVATIONS)


def recognise_idioms(graph: Graph) -> Graph:
    """Replace each such expression by its op. Run it after the general passes, which know only the primitives."""
    return rewrite(graph, lambda node: _idiom(node) if node.dtype == FLOAT32 else None)


def _idiom(node: Node) -> Node | None:
    for rule in (_relu, _clip, _hard_sigmoid, _sigmoid, _gated, _mean):
        if found := rule(node):
            return found
    return None


def _match_with_number(node: Node, op: Op) -> tuple[Node, float] | None:
    """Return `(x, number)` if `node` is `op(x, number)` or `op(number, x)`, and has the shape of `x`."""
    for x, other in either_order(node, op):
        number = uniform(other) if x.shape == node.shape else None
        if number is not None:
            return x, number
    return None


def _relu(node: Node) -> Node | None:
    found = _match_with_number(node, ops.maximum)
    return relu(found[0]) if found and found[1] == 0 else None


def _clip(node: Node) -> Node | None:
    """Match `minimum(maximum(x, low), high)`, whose inner half may have become a ReLU already."""
    upper = _match_with_number(node, ops.minimum)
    if not upper:
        return None
    inner, high = upper
    lower = (inner.inputs[0], 0.0) if inner.op == relu else _match_with_number(inner, ops.maximum)
    return Clip(lower[1], high)(lower[0]) if lower and lower[1] <= high else None


def _hard_sigmoid(node: Node) -> Node | None:
    """Match `clip(x / 6 + 0.5, 0, 1)`."""
    shifted = _match_with_number(node.inputs[0], ops.add) if node.op == Clip(0, 1) else None
    scaled = as_scaled(shifted[0]) if shifted and shifted[1] == 0.5 else None
    return hard_sigmoid(scaled[0]) if scaled and math.isclose(scaled[1], 1 / 6, rel_tol=1e-7) else None


def _sigmoid(node: Node) -> Node | None:
    """Match `1 / (1 + exp(-x))`, or SiLU if `x` is the dividend."""
    divisor = _match_with_number(node.inputs[1], ops.add) if node.op == ops.div else None
    if not divisor:
        return None
    exponential, addend = divisor
    if addend != 1 or exponential.op != ops.exp or exponential.inputs[0].op != ops.neg:
        return None
    dividend = node.inputs[0]
    (x,) = exponential.inputs[0].inputs
    if dividend is x:
        return silu(x)
    return sigmoid(x) if uniform(dividend) == 1 and x.shape == node.shape else None


def _gated(node: Node) -> Node | None:
    """Match `x * sigmoid(x)` and `x * hard_sigmoid(x)`."""
    for x, gate in either_order(node, ops.mul):
        if gate.op in (sigmoid, hard_sigmoid) and gate.inputs[0] is x:
            return silu(x) if gate.op == sigmoid else hard_swish(x)
    return None


def _mean(node: Node) -> Node | None:
    """Match a sum that is divided by the number of its terms, which may be a symbolic size."""
    if node.op != ops.div:
        return None
    total, divisor = node.inputs
    if not isinstance(total.op, ops.Reduce) or total.op.combine != ops.add or total.shape != node.shape:
        return None
    (x,) = total.inputs
    axes = total.op.axes
    count = dims.product(x.shape[axis] for axis in axes)
    is_count = (
        divisor.inputs[0].op == ops.Size(count) if isinstance(divisor.op, ops.Cast) else uniform(divisor) == count
    )
    return Mean(axes)(x) if axes and is_count and dims.at_most(1, count) else None
