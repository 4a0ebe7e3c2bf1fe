"""Short expressions that several importers and passes build. They are not ops: kernels fuse them from primitives."""

from palmtop.graph.node import Node, constant
from palmtop.graph.ops.pointwise import add, div, equal, exp, maximum, minimum, mul, neg, where


def relu(x: Node, name: str = "") -> Node:
    return maximum(x, 0, name=name)


def clamp(x: Node, low: Node | float, high: Node | float, name: str = "") -> Node:
    return minimum(maximum(x, low), high, name=name)


def sigmoid(x: Node, name: str = "") -> Node:
    return div(1, add(exp(neg(x)), 1), name=name)


def silu(x: Node, name: str = "") -> Node:
    return div(x, add(exp(neg(x)), 1), name=name)


def hard_sigmoid(x: Node, slope: float = 1 / 6, middle: float = 0.5, name: str = "") -> Node:
    return clamp(add(mul(x, slope), middle), 0, 1, name)


def hard_swish(x: Node, name: str = "") -> Node:
    return mul(x, hard_sigmoid(x), name=name)


def nan_to_zero(x: Node) -> Node:
    return where(equal(x, x), x, constant(0, x.dtype))
