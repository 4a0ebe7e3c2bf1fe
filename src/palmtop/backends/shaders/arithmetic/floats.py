"""Comparison, division and square root of float32, with the results that IEEE 754 specifies.

A shader compiler may assume that no float is infinite or NaN, may reorder arithmetic, and may divide by multiplying
with a rough reciprocal. It has no such freedom with integers, so these functions work on a float's bits.
"""

from palmtop.backends.shaders.arithmetic.types import INFINITY, NAN, is_nan, magnitude_bits, with_sign_of
from palmtop.backends.shaders.lang import F32, I32, U32, Value, call, select

FRACTION_BITS, BIAS = 23, 127
LEADING_ONE = 1 << FRACTION_BITS
_NAN_PATTERNS = LEADING_ONE - 1  # of each sign


def exponent(x: Value) -> Value:
    """The biased exponent: 0 for zero and denormal numbers, and 255 for infinity and NaN."""
    return (magnitude_bits(x) >> FRACTION_BITS).bits(I32)


def significand(x: Value) -> Value:
    """The significand of a normal number, as an integer of 24 bits that includes the leading one."""
    return (x.bits(U32) & (LEADING_ONE - 1)) | LEADING_ONE


def assembled(biased_exponent: Value, significand_bits: Value) -> Value:
    """The bits of a positive float. A significand that was rounded up to 2**24 carries into the exponent."""
    return ((biased_exponent - 1).bits(U32) << FRACTION_BITS) + significand_bits


def equal(x: Value, y: Value) -> Value:
    return _ordinal(x).equals(_ordinal(y)) & ~is_nan(x)


def less(x: Value, y: Value) -> Value:
    return (_ordinal(x) < _ordinal(y)) & ~(is_nan(x) | is_nan(y))


def less_equal(x: Value, y: Value) -> Value:
    return (_ordinal(x) <= _ordinal(y)) & ~(is_nan(x) | is_nan(y))


def maximum(x: Value, y: Value) -> Value:
    return select(is_nan(x) | less(y, x), x.bits(U32), y.bits(U32)).bits(F32)


def minimum(x: Value, y: Value) -> Value:
    return select(is_nan(x) | less(x, y), x.bits(U32), y.bits(U32)).bits(F32)


def sort_key(x: Value) -> Value:
    """An int32 in the order of the floats, with every NaN above them, so that a max reduction can use integers."""
    return (_flipped_if_negative(x.bits(U32)) - _NAN_PATTERNS).bits(I32)


def from_sort_key(key: Value) -> Value:
    return _flipped_if_negative(key.bits(U32) + _NAN_PATTERNS).bits(F32)


def divide(x: Value, y: Value) -> Value:
    """Takes the GPU's approximate quotient of the significands, and corrects it by the exact remainder."""
    divisor = significand(y)
    shift = select(significand(x) < divisor, 1, 0)
    dividend = significand(x) << shift
    reciprocal = 1 / divisor.to(F32)
    guess = (dividend.to(F32) * reciprocal * LEADING_ONE).to(U32)
    significand_bits = _corrected(guess, (dividend << FRACTION_BITS) - guess * divisor, reciprocal)
    result_exponent = exponent(x) - exponent(y) + BIAS - shift
    all_normal = _is_normal(exponent(x)) & _is_normal(exponent(y)) & _is_normal(result_exponent)
    is_zero = magnitude_bits(y).equals(INFINITY) & (magnitude_bits(x) < INFINITY)
    magnitude = select(
        all_normal, assembled(result_exponent, significand_bits), select(is_zero, 0, magnitude_bits(x / y))
    )
    return with_sign_of(x.bits(U32) ^ y.bits(U32), magnitude)


def sqrt(x: Value) -> Value:
    """Takes the GPU's approximate root of the significand, and corrects it by the exact remainder."""
    square = significand(x) << (~exponent(x) & 1)  # so that the power of two that is left is even
    root = call("sqrt", square.to(F32) * LEADING_ONE)
    guess = root.to(U32)
    significand_bits = _corrected(guess, (square << FRACTION_BITS) - guess * guess, 0.5 / root)
    magnitude = select(x.bits(U32) < INFINITY, assembled((exponent(x) + BIAS) >> 1, significand_bits), INFINITY)
    return select(exponent(x).equals(0), x.bits(U32) & 2**31, select(x.bits(U32) > INFINITY, NAN, magnitude)).bits(F32)


def _corrected(guess: Value, remainder: Value, slope: Value) -> Value:
    """One step of Newton's method. The remainder is small, so it is exact even though its terms overflowed 32 bits."""
    return guess + call("rint", remainder.bits(I32).to(F32) * slope).to(I32).bits(U32)


def _flipped_if_negative(bits: Value) -> Value:
    """Inverts all the bits but the sign, if the sign is set."""
    return bits ^ ((bits.bits(I32) >> 31).bits(U32) >> 1)


def _is_normal(biased_exponent: Value) -> Value:
    return (biased_exponent - 1).bits(U32) < 254


def _ordinal(x: Value) -> Value:
    """An integer in the same order as the floats. Both zeros give 0."""
    magnitude = magnitude_bits(x).bits(I32)
    return select(x.bits(I32) < 0, -magnitude, magnitude)
