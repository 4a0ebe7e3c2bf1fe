"""Gives ops of their own to the short expressions that other engines have one op for, such as ReLU and a mean.

palmtop's own kernels fuse these from primitives. An engine that is handed the primitives would run each apart.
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


class _OfOneFloat(ops.Pointwise):
    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return inputs[0].dtype, inputs[0].shape


@dataclass(frozen=True)
class Activation(_OfOneFloat):
    """`name` is a key of `ACTIVATIONS`."""

    name: str

    @property
    def kind(self) -> str:
        return self.name

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return ACTIVATIONS[self.name](inputs[0])


@dataclass(frozen=True)
class Clip(_OfOneFloat):
    low: float
    high: float

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return np.clip(inputs[0], self.low, self.high)


@dataclass(frozen=True)
class Mean(Op):
    """The axes stay in the shape, as 1."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return ops.Reduce(ops.add, self.axes).infer(*inputs)

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return inputs[0].mean(self.axes, keepdims=True)

    def cost(self, node: Node) -> Dim:
        return node.inputs[0].size


relu, sigmoid, silu, hard_sigmoid, hard_swish = map(Activation, ACTIVATIONS)


def name_idioms(graph: Graph) -> Graph:
    """It comes last: the other passes know only the primitives."""
    return rewrite(graph, lambda node: _idiom(node) if node.dtype == FLOAT32 else None)


def _idiom(node: Node) -> Node | None:
    rules = (_relu, _clip, _hard_sigmoid, _sigmoid, _gated, _mean)
    return next((found for rule in rules if (found := rule(node))), None)


def _beside_number(node: Node, op: Op) -> tuple[Node, float] | None:
    """`(x, number)` if `node` is `op(x, number)`, either way round, in the shape of `x`."""
    for x, other in either_order(node, op):
        if x.shape == node.shape and (number := uniform(other)) is not None:
            return x, number
    return None


def _relu(node: Node) -> Node | None:
    found = _beside_number(node, ops.maximum)
    return relu(found[0]) if found and found[1] == 0 else None


def _clip(node: Node) -> Node | None:
    if not (upper := _beside_number(node, ops.minimum)):
        return None
    inner, high = upper
    lower = (inner.inputs[0], 0.0) if inner.op == relu else _beside_number(inner, ops.maximum)
    return Clip(lower[1], high)(lower[0]) if lower and lower[1] <= high else None


def _hard_sigmoid(node: Node) -> Node | None:
    shifted = _beside_number(node.inputs[0], ops.add) if node.op == Clip(0, 1) else None
    scaled = as_scaled(shifted[0]) if shifted and shifted[1] == 0.5 else None
    return hard_sigmoid(scaled[0]) if scaled and math.isclose(scaled[1], 1 / 6, rel_tol=1e-7) else None


def _sigmoid(node: Node) -> Node | None:
    """`1 / (1 + exp(-x))`, or SiLU if `x` is the dividend."""
    divisor = _beside_number(node.inputs[1], ops.add) if node.op == ops.div else None
    if not divisor or divisor[1] != 1 or divisor[0].op != ops.exp or divisor[0].inputs[0].op != ops.neg:
        return None
    dividend, (x,) = node.inputs[0], divisor[0].inputs[0].inputs
    if dividend is x:
        return silu(x)
    return sigmoid(x) if uniform(dividend) == 1 and x.shape == node.shape else None


def _gated(node: Node) -> Node | None:
    for x, gate in either_order(node, ops.mul):
        if gate.op in (sigmoid, hard_sigmoid) and gate.inputs[0] is x:
            return silu(x) if gate.op == sigmoid else hard_swish(x)
    return None


def _mean(node: Node) -> Node | None:
    if node.op != ops.div:
        return None
    total, divisor = node.inputs
    if not isinstance(total.op, ops.Reduce) or total.op.combine != ops.add or total.shape != node.shape:
        return None
    (x,), axes = total.inputs, total.op.axes
    count = dims.product(x.shape[axis] for axis in axes)
    is_count = (
        divisor.inputs[0].op == ops.Size(count) if isinstance(divisor.op, ops.Cast) else uniform(divisor) == count
    )
    return Mean(axes)(x) if axes and is_count and dims.at_most(1, count) else None
