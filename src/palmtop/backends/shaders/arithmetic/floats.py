"""Comparison, division and square root of float32, as IEEE 754 has them.

A shader compiler may assume that no float is infinite or NaN, may reorder arithmetic, and may divide by multiplying
with a rough reciprocal. It has no such freedom with integers, so these work on a float's bits.
"""

from palmtop.backends.shaders.arithmetic.types import INFINITY, NAN, is_nan, magnitude_bits, with_sign_of
from palmtop.backends.shaders.lang import F32, I32, U32, Value, call, select

FRACTION_BITS, BIAS = 23, 127
LEADING_ONE = 1 << FRACTION_BITS
_NANS_OF_A_SIGN = LEADING_ONE - 1


def exponent(x: Value) -> Value:
    """With its bias: 0 for zero and denormal numbers, and 255 for infinity and NaN."""
    return (magnitude_bits(x) >> FRACTION_BITS).bits(I32)


def significand(x: Value) -> Value:
    """Of a normal number, as an integer of 24 bits."""
    return (x.bits(U32) & LEADING_ONE - 1) | LEADING_ONE


def assembled(biased_exponent: Value, digits: Value) -> Value:
    """The bits of a positive float. A significand that was rounded up to 2**24 carries into the exponent."""
    return ((biased_exponent - 1).bits(U32) << FRACTION_BITS) + digits


def equal(x: Value, y: Value) -> Value:
    return _rank(x).equals(_rank(y)) & ~is_nan(x)


def less(x: Value, y: Value) -> Value:
    return (_rank(x) < _rank(y)) & ~(is_nan(x) | is_nan(y))


def less_equal(x: Value, y: Value) -> Value:
    return (_rank(x) <= _rank(y)) & ~(is_nan(x) | is_nan(y))


def maximum(x: Value, y: Value) -> Value:
    return select(is_nan(x) | less(y, x), x.bits(U32), y.bits(U32)).bits(F32)


def minimum(x: Value, y: Value) -> Value:
    return select(is_nan(x) | less(x, y), x.bits(U32), y.bits(U32)).bits(F32)


def sort_key(x: Value) -> Value:
    """An int32 in the order of the floats, with every NaN above them, so that a long maximum takes few operations."""
    return (_flipped_if_negative(x.bits(U32)) - _NANS_OF_A_SIGN).bits(I32)


def from_sort_key(key: Value) -> Value:
    return _flipped_if_negative(key.bits(U32) + _NANS_OF_A_SIGN).bits(F32)


def divide(x: Value, y: Value) -> Value:
    """The GPU's quotient of the significands, corrected by the exact remainder."""
    divisor = significand(y)
    shift = select(significand(x) < divisor, 1, 0)
    dividend = significand(x) << shift
    reciprocal = 1 / divisor.to(F32)
    guess = (dividend.to(F32) * reciprocal * LEADING_ONE).to(U32)
    digits = _corrected(guess, (dividend << FRACTION_BITS) - guess * divisor, reciprocal)
    scale = exponent(x) - exponent(y) + BIAS - shift
    ordinary = _is_normal(exponent(x)) & _is_normal(exponent(y)) & _is_normal(scale)
    vanishes = magnitude_bits(y).equals(INFINITY) & (magnitude_bits(x) < INFINITY)
    size = select(ordinary, assembled(scale, digits), select(vanishes, 0, magnitude_bits(x / y)))
    return with_sign_of(x.bits(U32) ^ y.bits(U32), size)


def sqrt(x: Value) -> Value:
    """The GPU's root of the significand, corrected by the exact remainder."""
    square = significand(x) << (~exponent(x) & 1)  # so that the power of two that is left is even
    root = call("sqrt", square.to(F32) * LEADING_ONE)
    guess = root.to(U32)
    digits = _corrected(guess, (square << FRACTION_BITS) - guess * guess, 0.5 / root)
    size = select(x.bits(U32) < INFINITY, assembled((exponent(x) + BIAS) >> 1, digits), INFINITY)
    return select(exponent(x).equals(0), x.bits(U32) & 2**31, select(x.bits(U32) > INFINITY, NAN, size)).bits(F32)


def _corrected(guess: Value, remainder: Value, slope: Value) -> Value:
    """One step of Newton's method. The remainder is small, so it is right although its terms wrapped around."""
    return guess + call("rint", remainder.bits(I32).to(F32) * slope).to(I32).bits(U32)


def _flipped_if_negative(bits: Value) -> Value:
    """All the bits but the sign."""
    return bits ^ ((bits.bits(I32) >> 31).bits(U32) >> 1)


def _is_normal(biased_exponent: Value) -> Value:
    return (biased_exponent - 1).bits(U32) < 254


def _rank(x: Value) -> Value:
    """An integer in the same order as the floats. Both zeros give 0."""
    size = magnitude_bits(x).bits(I32)
    return select(x.bits(I32) < 0, -size, size)
