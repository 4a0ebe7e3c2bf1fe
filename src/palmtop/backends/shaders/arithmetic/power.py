"""x to the power y, accurate to rounding, and therefore exact where the result is a small whole number.

In float32, 2 ** (y * log2(x)) loses as many bits as the product has before its binary point. Here the logarithm and the
product are fixed-point integers, which no shader compiler may round or reorder. Qn means n bits after the point.
"""

import math

from palmtop.backends.shaders.arithmetic.floats import BIAS, FRACTION_BITS, assembled, exponent, significand
from palmtop.backends.shaders.arithmetic.functions import polynomial
from palmtop.backends.shaders.arithmetic.types import INFINITY, NAN, is_nan, magnitude_bits
from palmtop.backends.shaders.arithmetic.word_pair import WordPair, multiply_high
from palmtop.backends.shaders.lang import F32, I32, U32, Value, const, larger, select, smaller

_ONE = BIAS << FRACTION_BITS
_LOG_SERIES = [1 / (math.log(2) * k) for k in range(1, 25)]
"""The Taylor coefficients of log2(1 - u) / -u, for 1 - u between sqrt(1/2) and sqrt(2)."""
_EXP_SERIES = [math.log(2) ** k / math.factorial(k) for k in range(11)]
"""The Taylor coefficients of 2 ** u, for u between 0 and 1."""
_EXACT_TERMS = 4
"""The later terms of either series are small enough to be summed in float32."""


def power(x: Value, y: Value) -> Value:
    x_magnitude, y_magnitude = magnitude_bits(x), magnitude_bits(y)
    is_small_result = ((x_magnitude - _ONE) ^ y.bits(U32)).bits(I32) < 0  # |x| < 1 or y < 0, but not both
    magnitude = _exp2(_times(_log2_magnitude(x), y).negated_if(is_small_result))
    magnitude = select(
        exponent(x).equals(0) | x_magnitude.equals(INFINITY), select(is_small_result, 0, INFINITY, U32), magnitude
    )
    magnitude = select(x_magnitude.equals(_ONE), _ONE, magnitude)

    is_whole, is_odd = _parity(y)
    is_negative = x.bits(I32) < 0
    undefined = is_nan(x) | is_nan(y) | (is_negative & ~is_whole & (x_magnitude > 0) & (x_magnitude < INFINITY))
    result = select(undefined, NAN, select(is_negative & is_odd, magnitude | 2**31, magnitude))
    return select(y_magnitude.equals(0) | x.bits(U32).equals(_ONE), _ONE, result).bits(F32)


def _parity(y: Value) -> tuple[Value, Value]:
    """Returns whether y is a whole number, and whether it is odd. y must not be zero."""
    whole_bits = exponent(y) - BIAS + 1
    from_units_on = significand(y) << smaller(larger(whole_bits + 7, 8), 31)  # the units' bit comes first
    has_units = (whole_bits > 0) & (whole_bits <= 24)
    return (whole_bits > 0) & (from_units_on << 1).equals(0), has_units & from_units_on.equals(2**31)


def _log2_magnitude(x: Value) -> WordPair:
    """|log2 |x|| in Q55."""
    is_high = significand(x) > round(math.sqrt(2) * 2**FRACTION_BITS)
    whole = exponent(x) - BIAS + select(is_high, 1, 0)
    distance = select(is_high, 2**24 - significand(x), (significand(x) << 1) - 2**24)  # from 1, in Q24
    ratio = _series(_LOG_SERIES, distance << 8, is_negative=~is_high)
    part = WordPair(distance * ratio, multiply_high(distance, ratio)).negated_if(is_high)
    return abs(WordPair(const(0, U32), whole.bits(U32) << (55 - 32)) + part)


def _times(logarithm: WordPair, y: Value) -> WordPair:
    """Multiplies a number in Q55 by |y|, giving Q32.

    A product far too large for an exponent comes out as 1,024 or more.
    """
    zeros = smaller(logarithm.leading_zeros(), 63)
    significand_bits = logarithm << zeros
    factor = significand(y) << 8
    upper = WordPair(significand_bits.high * factor, multiply_high(significand_bits.high, factor))
    product = upper + WordPair.extended(multiply_high(significand_bits.low, factor))
    # The product's bits after the point, less the low word that was dropped and the 32 that the result keeps.
    shift = (55 + zeros) + (BIAS + 31 - exponent(y)) - 32 - 32
    shifted: WordPair = product >> smaller(larger(shift, 20), 63)
    return shifted


def _exp2(x: WordPair) -> Value:
    """The bits of 2 to the power of a number in Q32."""
    biased_exponent = x.high.bits(I32) + BIAS
    significand_bits = ((_series(_EXP_SERIES, x.low) >> 7) + 1) >> 1
    return select(
        biased_exponent < 1, 0, select(biased_exponent > 254, INFINITY, assembled(biased_exponent, significand_bits))
    )


def _series(coefficients: list[float], magnitude: Value, is_negative: Value | None = None) -> Value:
    """Evaluates a polynomial, in Q31, at a number whose magnitude is in Q32.

    Every step of Horner's rule must lie in [0, 2).
    """
    approximate = magnitude.to(F32) * 2.0**-32
    approximate = approximate if is_negative is None else select(is_negative, -approximate, approximate)
    total = (polynomial(approximate, coefficients[_EXACT_TERMS:]) * 2.0**31).to(U32)
    for coefficient in reversed(coefficients[:_EXACT_TERMS]):
        term = multiply_high(total, magnitude)
        total = (term if is_negative is None else select(is_negative, -term, term)) + math.floor(coefficient * 2**31)
    return total
