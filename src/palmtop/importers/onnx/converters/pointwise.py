"""Arithmetic, comparisons, logic, casts and activations."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from palmtop.graph import Node, constant, ops
from palmtop.graph.node import require
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.tensors import element_type


def sigmoid(x: Node) -> Node:
    return ops.div(1, ops.add(ops.exp(ops.neg(x)), 1))


UNARY: Mapping[str, Callable[[Node], Node]] = {
    "Abs": ops.absolute,
    "BitwiseNot": ops.bit_not,
    "Ceil": lambda x: ops.neg(ops.floor(ops.neg(x))),
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "IsNaN": lambda x: ops.bit_not(ops.equal(x, x)),
    "Log": ops.log,
    "Neg": ops.neg,
    "Not": ops.bit_not,
    "Reciprocal": lambda x: ops.div(1, x),
    "Relu": lambda x: ops.maximum(x, 0),
    "Round": ops.rint,
    "Sigmoid": sigmoid,
    "Softsign": lambda x: ops.div(x, ops.add(ops.absolute(x), 1)),
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
}

BINARY: Mapping[str, Callable[[Node, Node], Node]] = {
    "Add": ops.add,
    "And": ops.bit_and,
    "BitwiseAnd": ops.bit_and,
    "BitwiseOr": ops.bit_or,
    "BitwiseXor": ops.bit_xor,
    "Div": ops.div,
    "Equal": ops.equal,
    "Greater": lambda x, y: ops.less(y, x),
    "GreaterOrEqual": lambda x, y: ops.less_equal(y, x),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Mul": ops.mul,
    "Or": ops.bit_or,
    "PRelu": lambda x, slope: ops.where(ops.less(x, 0), ops.mul(x, slope), x),
    "Sub": ops.sub,
    "Xor": ops.bit_xor,
}

VARIADIC: Mapping[str, Callable[[Node, Node], Node]] = {"Max": ops.maximum, "Min": ops.minimum, "Sum": ops.add}


@converts(*UNARY)
def unary(context: Context, x: Node) -> Node:
    return UNARY[context.op_type](x)


@converts(*BINARY)
def binary(context: Context, x: Node, y: Node) -> Node:
    return BINARY[context.op_type](x, y)


@converts(*VARIADIC)
def variadic(context: Context, first: Node, *others: Node) -> Node:
    return functools.reduce(VARIADIC[context.op_type], others, first)


@converts("Mean")
def mean(context: Context, first: Node, *others: Node) -> Node:
    return ops.div(functools.reduce(ops.add, others, first), 1 + len(others))


@converts("Pow")
def power(context: Context, base: Node, exponent: Node) -> Node:
    """The exponent may be of any type. The result is of the base's."""
    to_float = ops.Cast(base.dtype if base.dtype.kind == "f" else np.dtype(np.float64))
    return ops.Cast(base.dtype)(ops.power(to_float(base), to_float(exponent)))


@converts("Where")
def where(context: Context, condition: Node, chosen: Node, other: Node) -> Node:
    return ops.where(condition, chosen, other)


@converts("Cast")
def cast(context: Context, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    """`saturate` and `round_mode` concern only 8-bit floats, which are refused."""
    return ops.Cast(element_type(to))(x)


@converts("CastLike")
def cast_like(context: Context, x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return ops.Cast(like.dtype)(x)


@converts("Clip")
def clip(context: Context, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    x = ops.maximum(x, ops.Reshape(())(low)) if low else x
    return ops.minimum(x, ops.Reshape(())(high)) if high else x


@converts("Gelu")
def gelu(context: Context, x: Node, *, approximate: str = "none") -> Node:
    require(approximate in ("none", "tanh"), f"there is no approximation {approximate!r}")
    return ops.Gelu(approximate == "tanh")(x)


@converts("LeakyRelu")
def leaky_relu(context: Context, x: Node, *, alpha: float = 0.01) -> Node:
    return BINARY["PRelu"](x, constant(alpha, x.dtype))


@converts("Elu")
def elu(context: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return ops.where(ops.less(x, 0), ops.mul(ops.sub(ops.exp(x), 1), alpha), x)


@converts("HardSigmoid")
def hard_sigmoid(context: Context, x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return ops.minimum(ops.maximum(ops.add(ops.mul(x, alpha), beta), 0), 1)


@converts("HardSwish")
def hard_swish(context: Context, x: Node) -> Node:
    return ops.mul(x, hard_sigmoid(context, x, alpha=1 / 6))


@converts("Swish")
def swish(context: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return ops.mul(x, sigmoid(ops.mul(x, alpha)))


@converts("Softplus")
def softplus(context: Context, x: Node) -> Node:
    """Written so that the exponential cannot overflow."""
    return ops.add(ops.maximum(x, 0), ops.log(ops.add(ops.exp(ops.neg(ops.absolute(x))), 1)))
