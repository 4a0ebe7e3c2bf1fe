"""Arithmetic, comparisons, logic, casts and activations."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import Node, constant, ops
from palmtop.graph.node import broadcast_shapes, require
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.size_arithmetic import floored_mod, truncated_mod
from palmtop.importers.onnx.tensors import FLOAT64, element_type


def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`, written so that the exponential cannot overflow."""
    return ops.add(ops.relu(x), _log1p(ops.exp(ops.neg(ops.absolute(x)))))


def _log1p(x: Node) -> Node:
    """`log(1 + x)`. Scaling by `x / ((1 + x) - 1)` makes up for the rounding of `1 + x`."""
    total = ops.add(x, 1)
    corrected = ops.mul(ops.log(total), ops.div(x, ops.sub(total, 1)))
    return ops.where(ops.bit_or(ops.equal(total, 1), ops.equal(x, math.inf)), x, corrected)


def _expm1(x: Node) -> Node:
    """`exp(x) - 1`. Near zero, where the subtraction would lose precision, it is computed from tanh."""
    half = ops.tanh(ops.mul(x, 0.5))
    return ops.where(
        ops.less(ops.absolute(x), 1), ops.div(ops.add(half, half), ops.sub(1, half)), ops.sub(ops.exp(x), 1)
    )


def _cosh(x: Node) -> Node:
    return _unless_near_overflow(x, ops.mul(ops.add(ops.exp(x), ops.exp(ops.neg(x))), 0.5), constant(1, x.dtype))


def _sinh(x: Node) -> Node:
    return _unless_near_overflow(x, ops.mul(ops.sub(_expm1(x), _expm1(ops.neg(x))), 0.5), _sign(x))


def _unless_near_overflow(x: Node, usual: Node, sign: Node) -> Node:
    """Return `usual` for small `|x|`, and `sign * exp(|x|) / 2` for large, computed without overflowing early.

    Far from zero, cosh and sinh are half of `exp(|x|)`, so they stay finite a little longer than it does.
    """
    size = ops.absolute(x)
    half = ops.mul(ops.exp(ops.sub(size, 1)), math.e / 2)
    far = 5 * x.dtype.itemsize  # in each float type, exp(-far) is negligible and exp(far) is finite
    return ops.where(ops.less(size, far), usual, ops.mul(half, sign))


def _sign(x: Node) -> Node:
    ones = ops.sub(ops.Cast(x.dtype)(ops.less(0, x)), ops.Cast(x.dtype)(ops.less(x, 0)))
    return ops.where(ops.equal(x, x), ones, x)


UNARY: Mapping[str, Callable[[Node], Node]] = {
    "Abs": ops.absolute,
    "BitwiseNot": ops.bit_not,
    "Ceil": lambda x: ops.neg(ops.floor(ops.neg(x))),
    "Cos": ops.cos,
    "Cosh": _cosh,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": _expm1,
    "Floor": ops.floor,
    "HardSwish": ops.hard_swish,
    "IsNaN": lambda x: ops.bit_not(ops.equal(x, x)),
    "Log": ops.log,
    "Log1p": _log1p,
    "Mish": lambda x: ops.mul(x, ops.tanh(softplus(x))),
    "Neg": ops.neg,
    "Not": ops.bit_not,
    "Reciprocal": lambda x: ops.div(1, x),
    "Relu": ops.relu,
    "Round": ops.rint,
    "Sigmoid": ops.sigmoid,
    "Sign": _sign,
    "Sin": ops.sin,
    "Sinh": _sinh,
    "Softplus": softplus,
    "Softsign": lambda x: ops.div(x, ops.add(ops.absolute(x), 1)),
    "Sqrt": ops.sqrt,
    "Tan": lambda x: ops.div(ops.sin(x), ops.cos(x)),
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
    if base.dtype.kind == "f":
        return ops.power(base, ops.Cast(base.dtype)(exponent))
    known = context.try_value(exponent)
    if known is not None and known.size == 1 and known.item() in range(1, 64):
        power = functools.reduce(ops.mul, [base] * int(known.item()))
        return ops.Broadcast(broadcast_shapes(base.shape, exponent.shape))(power)
    return ops.Cast(base.dtype)(ops.power(ops.Cast(FLOAT64)(base), ops.Cast(FLOAT64)(exponent)))


@converts("Mod")
def mod(context: Context, x: Node, y: Node, *, fmod: int = 0) -> Node:
    if fmod:
        return context.with_shape_equivalent(_remainder(x, y), truncated_mod(x, y))
    return context.with_shape_equivalent(modulo(x, y), floored_mod(x, y))


def modulo(x: Node, y: Node) -> Node:
    """The remainder of `x / y` with the sign of `y`, as Python's `%` gives."""
    rest = _remainder(x, y)
    is_zero = ops.equal(rest, 0)
    signs_differ = ops.bit_xor(ops.less(rest, 0), ops.less(y, 0))
    return ops.where(is_zero, ops.mul(_sign(y), 0), ops.where(signs_differ, ops.add(rest, y), rest))


def _remainder(x: Node, y: Node) -> Node:
    """The remainder of `x / y` with the sign of `x`, as C's `fmod` gives. For floats it is exact."""
    if x.dtype.kind != "f":
        return ops.sub(x, ops.mul(ops.div(x, y), y))
    dividend, divisor = (ops.absolute(ops.Cast(FLOAT64)(side)) for side in (x, y))
    if x.dtype == FLOAT64:  # The largest numbers are scaled down, to leave room for products.
        scale = ops.where(ops.less(2.0**990, dividend), constant(2.0**-30, FLOAT64), constant(1, FLOAT64))
        halves = _split_in_halves(ops.mul(divisor, scale))
        rest = ops.div(_long_division(ops.mul(dividend, scale), halves, 25, _quotient_bits(y)), scale)
    else:
        rest = ops.Cast(x.dtype)(_long_division(dividend, [divisor], 28, _quotient_bits(y)))
    return ops.where(ops.less(dividend, divisor), x, ops.mul(rest, _sign(x)))


def _long_division(rest: Node, divisor_parts: Sequence[Node], digit_bits: int, quotient_bits: int) -> Node:
    """The remainder of positive float64s, by long division in digits of `digit_bits` bits.

    The divisor is given as a sum of parts. The digits are so short that their products with each part are exact.
    """
    divisor = functools.reduce(ops.add, divisor_parts)
    for shift in reversed(range(0, quotient_bits, digit_bits)):
        digit = ops.rint(ops.div(rest, _times_power_of_two(divisor, shift)))
        reduced = functools.reduce(
            ops.sub, (ops.mul(digit, _times_power_of_two(part, shift)) for part in divisor_parts), rest
        )
        rest = ops.where(ops.equal(digit, 0), rest, reduced)  # The shifted divisor may have overflowed.
    return ops.where(ops.less(rest, 0), ops.add(rest, divisor), rest)


def _quotient_bits(divisor: Node) -> int:
    """The most bits that the whole part of a quotient by `divisor` can have.

    Dividing by a power of two of at least 1 is exact, so one step of long division is then enough.
    """
    limits = np.finfo(divisor.dtype)
    values = np.abs(divisor.load()) if divisor.is_constant else np.array(limits.smallest_subnormal)
    mantissas, exponents = np.frexp(values)
    if (mantissas == 0.5).all() and (values >= 1).all():
        return 1
    return int(limits.maxexp + 1 - exponents.min(initial=1))


def _times_power_of_two(x: Node, bits: int) -> Node:
    """`x * 2**bits`, in several factors if the power is too large for one float64."""
    return ops.mul(x, 2.0**bits) if bits < 1000 else _times_power_of_two(ops.mul(x, 2.0**1000), bits - 1000)


def _split_in_halves(x: Node) -> list[Node]:
    """A positive float64 as the sum of two with 26 bits each, by Veltkamp's splitting."""
    spread = ops.mul(x, 2**27 + 1)
    high = ops.sub(spread, ops.sub(spread, x))
    return [high, ops.sub(x, high)]


@converts("IsInf")
def is_inf(context: Context, x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    ends = ((-math.inf, detect_negative), (math.inf, detect_positive))
    return ops.bit_or(*(ops.bit_and(ops.equal(x, end), bool(wanted)) for end, wanted in ends))


@converts("Where")
def where(context: Context, condition: Node, chosen: Node, other: Node) -> Node:
    return ops.where(condition, chosen, other)


@converts("Cast")
def cast(context: Context, x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    """`saturate` and `round_mode` concern only 8-bit floats, which are not supported."""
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
    return ops.hard_sigmoid(x, alpha, beta)


@converts("Swish")
def swish(context: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return ops.mul(x, ops.sigmoid(ops.mul(x, alpha)))


@converts("Selu")
def selu(context: Context, x: Node, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Node:
    return ops.mul(elu(context, x, alpha=alpha), gamma)


@converts("Celu")
def celu(context: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return ops.mul(elu(context, ops.div(x, alpha)), alpha)


@converts("ThresholdedRelu")
def thresholded_relu(context: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return ops.where(ops.less(alpha, x), x, constant(0, x.dtype))


@converts("Shrink")
def shrink(context: Context, x: Node, *, bias: float = 0.0, lambd: float = 0.5) -> Node:
    if x.dtype.kind != "f":
        raise UnsupportedError("it shrinks integers")
    return ops.where(ops.less(lambd, ops.absolute(x)), ops.sub(x, ops.mul(_sign(x), bias)), constant(0, x.dtype))
