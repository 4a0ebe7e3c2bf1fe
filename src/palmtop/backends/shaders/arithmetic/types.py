"""How each tensor type is held in registers, and the conversions between them.

A type narrower than a word is widened to one: a bool is 0 or 1, and a float16 is the float32 of the same value.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from palmtop.backends.shaders.arithmetic.word_pair import WordPair
from palmtop.backends.shaders.lang import F32, I32, U32, Value, call, const, larger, select, smaller
from palmtop.graph import INT64, DType

Number: TypeAlias = Value | WordPair
FLOAT16, FLOAT64 = np.dtype(np.float16), np.dtype(np.float64)
INFINITY, NAN = 0x7F800000, 0x7FC00000
"""Their float32 bits. A shader compiler may assume that it never meets either as a float."""
_REBIAS = 1023 - 127  # from the exponent of a float32 to that of a float64


def widened(dtype: DType) -> DType:
    """The type in which a value of `dtype` is held in registers.

    Tensors between kernels have this type too, since two threads cannot safely write different parts of one word.
    """
    return dtype if dtype.itemsize == 8 else {"f": F32, "i": I32}.get(dtype.kind, U32)


def words(x: Number) -> list[Value]:
    """The one or two 32-bit words of a number."""
    return [x.low, x.high] if isinstance(x, WordPair) else [x]


def from_words(parts: Sequence[Value], dtype: DType) -> Number:
    return WordPair(parts[0], parts[1], dtype) if len(parts) == 2 else parts[0]


def choose(condition: Value, if_true: Number, if_false: Number) -> Number:
    """A `select` for any type. It works on the bits, since either choice may be an infinite float."""
    pairs = zip(words(if_true), words(if_false), strict=True)
    return from_words([select(condition, x.bits(U32), y.bits(U32)).bits(x.dtype) for x, y in pairs], if_true.dtype)


def literal(number: Any, dtype: DType) -> Number:
    array = np.asarray(number, dtype)
    if dtype.itemsize == 8:
        return WordPair.number(int(array.view(np.uint64)), dtype)
    return const(array.item(), widened(dtype))


def wrapped(x: Value, dtype: DType) -> Value:
    """Keeps as many low bits of an integer as `dtype` has, and extends them to a word with its sign or with zeros."""
    spare = 31 if dtype.kind == "b" else 32 - 8 * dtype.itemsize
    return (x.bits(U32) << spare).bits(widened(dtype)) >> spare


def magnitude_bits(x: Value) -> Value:
    return x.bits(U32) & 0x7FFFFFFF


def is_nan(x: Value) -> Value:
    """Tests the bits, since a shader compiler may assume that `x != x` is false."""
    return magnitude_bits(x) > INFINITY


def with_sign_of(x: Value, magnitude: Value) -> Value:
    """A float32 with the bits of `magnitude`, which must be positive, and the top bit of `x` as its sign."""
    return (magnitude.bits(U32) | (x.bits(U32) & 2**31)).bits(F32)


def half_bits(x: Value) -> Value:
    """The bits of the nearest float16, ties to even. WGSL's own conversion leaves rounding and overflow unspecified."""
    bits = magnitude_bits(x)
    normal = (bits - ((127 - 15) << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    finite = select(abs(x) < 2.0**-14, call("rint", abs(x) * 2.0**24).to(U32), smaller(normal, 0x7C00))
    return select(is_nan(x), 0x7E00, finite) | ((x.bits(U32) >> 16) & 0x8000)


def from_half_bits(bits: Value) -> Value:
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + select(magnitude < 0x7C00, (127 - 15) << 23, (255 - 31) << 23, U32)
    return with_sign_of(bits << 16, select(magnitude < 0x400, magnitude.to(F32) * 2.0**-24, normal.bits(F32)))


def cast(x: Number, dtype: DType) -> Number:
    """Converts a number to `dtype`. A float is rounded toward zero on its way to an integer."""
    if x.dtype == dtype:
        return x
    if dtype.kind == "b":
        return select(_is_zero(x), 0, 1, U32)
    if dtype == FLOAT64:
        return (
            _float32_to_float64(x) if isinstance(x, Value) and x.dtype == F32 else _integer_to_float64(_to_integer(x))
        )
    if dtype.kind == "f":
        rounded = x.to(F32) if isinstance(x, Value) else _to_float32(x)
        return from_half_bits(half_bits(rounded)) if dtype == FLOAT16 else rounded
    if dtype.itemsize == 8:
        return replace(_to_integer(x), dtype=dtype)
    if isinstance(x, WordPair):
        return wrapped(_to_integer(x).low, dtype)
    return wrapped(x.to(U32 if dtype == U32 else I32) if x.dtype == F32 else x, dtype)


def _is_zero(x: Number) -> Value:
    if isinstance(x, Value):
        return (x.bits(U32) << 1 if x.dtype == F32 else x).equals(0)
    return (x.low | (x.high << 1 if x.dtype == FLOAT64 else x.high)).equals(0)


def _to_integer(x: Number) -> WordPair:
    """Converts any number to a 64-bit integer."""
    if isinstance(x, Value):
        if x.dtype != F32:
            return WordPair.extended(x)
        x = _float32_to_float64(x)
    if x.dtype != FLOAT64:
        return x
    exponent = ((x.high >> 20) & 0x7FF).bits(I32) - 1023
    significand = WordPair(x.low << 11, (x.high << 11) | (x.low >> 21) | 2**31)
    whole: WordPair = significand >> smaller(larger(63 - exponent, 0), 63)
    return whole.where(exponent >= 0, WordPair.number(0)).negated_if(x.is_negative)


def _float32_to_float64(x: Value) -> WordPair:
    bits = magnitude_bits(x)
    high = (bits >> 3) + select(bits < INFINITY, _REBIAS << 20, (2047 - 255) << 20, U32)
    is_denormal = bits < 0x800000  # a GPU flushes these to zero
    return WordPair(select(is_denormal, 0, bits << 29), select(is_denormal, 0, high) | (x.bits(U32) & 2**31), FLOAT64)


def _integer_to_float64(x: WordPair) -> WordPair:
    zeros = smaller(abs(x).leading_zeros(), 63)
    significand = abs(x) << zeros
    rounds_up = ((significand.low & 0x7FF) + ((significand.low >> 11) & 1)) > 0x400
    exponent = WordPair(select(rounds_up, 1, 0, U32), (1023 + 62 - zeros).bits(U32) << 20)  # the leading digit adds one
    bits = ((significand >> const(11, I32)) + exponent).where(~_is_zero(x), WordPair.number(0))
    return WordPair(bits.low, bits.high | (x.high & 2**31) if x.dtype == INT64 else bits.high, FLOAT64)


def _to_float32(x: WordPair) -> Value:
    """Converts a 64-bit number of any type to the nearest float32, ties to even."""
    x = x if x.dtype == FLOAT64 else _integer_to_float64(x)
    high_magnitude = x.high & 0x7FFFFFFF
    truncated = ((high_magnitude - (_REBIAS << 20)) << 3) | (x.low >> 29)
    rounded = truncated + select((x.low & 0x1FFFFFFF) + (truncated & 1) > 2**28, 1, 0, U32)
    infinity_or_nan = select((high_magnitude | smaller(x.low, 1)) > 0x7FF00000, NAN, INFINITY, U32)
    magnitude = select(
        high_magnitude < (_REBIAS + 1) << 20,
        0,
        select(high_magnitude < (_REBIAS + 255) << 20, rounded, infinity_or_nan),
    )
    return with_sign_of(x.high, magnitude)
