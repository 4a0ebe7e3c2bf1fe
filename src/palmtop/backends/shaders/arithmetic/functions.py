"""Functions of float32 that a GPU lacks, or gets right only for some arguments: its `tanh(100)` may be NaN."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from palmtop.backends.lowering.polynomials import FINE, fit
from palmtop.backends.shaders.arithmetic import floats
from palmtop.backends.shaders.arithmetic.types import INFINITY, NAN, is_nan, magnitude_bits, with_sign_of
from palmtop.backends.shaders.arithmetic.word_pair import WordPair, multiply_high
from palmtop.backends.shaders.lang import F32, I32, U32, Value, call, const, fma, larger, select, smaller
from palmtop.graph import Array, ops

_TURNS_IN_A_RADIAN = (0, 0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410)
"""The bits of the fraction 1 / (2 pi), after 64 zeros."""
_EXP_UNDERFLOW = -110
_EXP_MAX_FINITE = 88.72283  # the largest float32 whose exponential is finite
_GELU_LIMIT = 5.5  # beyond it, GELU is within 1e-7 of max(x, 0)
_erf, _erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def exp(x: Value) -> Value:
    """exp(x) where the result cannot overflow, as in a softmax.

    The argument is clamped, because a mask brings the lowest float or -inf here, and WGSL does not define the result
    for those.
    """
    return select(is_nan(x), x, call("exp", larger(x, _EXP_UNDERFLOW)))


def exp_of_any(x: Value) -> Value:
    """exp(x) for any x, including one so large that the result is infinite."""
    overflows = floats.less(const(_EXP_MAX_FINITE, F32), x)
    return select(overflows, INFINITY, exp(floats.minimum(x, const(_EXP_MAX_FINITE, F32))).bits(U32)).bits(F32)


def log(x: Value) -> Value:
    bits = x.bits(U32)
    special = select(bits.equals(INFINITY), INFINITY, NAN, U32)
    result = select(bits < INFINITY, call("log", x).bits(U32), special)
    return select(magnitude_bits(x).equals(0), INFINITY | 2**31, result).bits(F32)


def sigmoid(x: Value) -> Value:
    """Takes the exponential only of -|x|, so that it cannot overflow."""
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def tanh(x: Value) -> Value:
    far = 1 - 2 / (call("exp", 2 * smaller(abs(x), 10)) + 1)
    return select(abs(x) >= 0.6, with_sign_of(x, far), _odd_function(x, np.tanh, 0.6))


def erf(x: Value) -> Value:
    far = 1 - _erfc_between(smaller(abs(x), 4), 1, 4)
    return select(abs(x) >= 1, with_sign_of(x, far), _odd_function(x, _erf, 1))


def gelu(op: ops.Gelu, x: Value) -> Value:
    """max(x, 0) - |x| * tail(|x|), where the tail is that of the normal distribution, or its tanh approximation."""
    clamped = smaller(abs(x), _GELU_LIMIT)
    if op.approximate:
        slope = math.sqrt(8 / math.pi)
        tail = 1 / (1 + call("exp", clamped * fma(clamped * clamped, 0.044715 * slope, slope)))
    else:
        tail = 0.5 * _erfc_between(clamped * math.sqrt(0.5), 0, _GELU_LIMIT * math.sqrt(0.5))
    return fma(-clamped, tail, select(x < 0, 0, x))


def sin(x: Value, quarter_turns: int = 0) -> Value:
    """sin(x + quarter_turns * pi / 2), by Payne-Hanek range reduction.

    The angle becomes a 32-bit fraction of a turn: its significand is multiplied by the 64 bits of 1 / (2 pi) that
    matter at its exponent.
    """
    bits = x.bits(U32)
    first = larger(((bits >> 23) & 0xFF).bits(I32) - (127 + 23) + 64, 0)
    table = [const(word, U32) for word in _TURNS_IN_A_RADIAN]

    def table_word(ahead: int) -> Value:
        """The word so far after the one that holds bit `first`, picked by a chain of selects."""
        word = table[ahead]
        for i in range(1, 6):
            word = select((first >> 5).equals(i), table[i + ahead], word)
        return word

    words = [table_word(ahead) for ahead in range(3)]
    high = (WordPair(low=words[1], high=words[0]) << (first & 31)).high
    low = (WordPair(low=words[2], high=words[1]) << (first & 31)).high
    significand = (bits & 0x7FFFFF) | 0x800000
    turn = significand * high + multiply_high(significand, low)
    turn = select(x < 0, -turn, turn) + (quarter_turns << 30)
    mirrored = select((turn + 2**30).bits(I32) < 0, 2**31 - turn, turn)  # into the half turn around zero
    angle = mirrored.bits(I32).to(F32) * (math.pi / 2**31)
    result = _odd_function(angle if quarter_turns else select(abs(x) < 1, x, angle), np.sin, math.pi / 2)
    return select(magnitude_bits(x) < INFINITY, result.bits(U32), NAN).bits(F32)


def _erfc_between(x: Value, low: float, high: float) -> Value:
    """erfc(x) for `low` <= x <= `high`, as the exponential of a polynomial."""
    return call("exp", polynomial(x - (low + high) / 2, _log_erfc(low, high)))


def _odd_function(x: Value, function: Callable[[Any], Any], limit: float) -> Value:
    """An odd function for |x| <= `limit`, as x times a polynomial in x * x, which keeps small results accurate."""
    return x * polynomial(x * x, _odd_coefficients(function, limit))


def polynomial(x: Value, coefficients: Array | Sequence[float]) -> Value:
    """Evaluates a polynomial by Horner's rule. The constant coefficient comes first."""
    total = const(float(coefficients[-1]), F32)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, float(coefficient))
    return total


@cache
def _log_erfc(low: float, high: float) -> Array:
    return fit(lambda u: np.log(_erfc(u + (low + high) / 2)), (low - high) / 2, (high - low) / 2, 5 * FINE)


@cache
def _odd_coefficients(function: Callable[[Any], Any], limit: float) -> Array:
    return fit(lambda square: function(square**0.5) / square**0.5, 1e-12, limit**2, FINE / 2)
