"""64-bit integers as pairs of words. WGSL has none, and OpenCL on a phone need not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from palmtop.backends.shaders.lang import I32, U32, Value, Var, call, const, loop, select, when
from palmtop.graph import INT64, DType


@dataclass(frozen=True, eq=False)
class WordPair:
    """An int64 or uint64, with the operators of a `Value`, or the bits of a float64."""

    low: Value
    high: Value
    dtype: DType = INT64

    @staticmethod
    def number(number: int, dtype: DType = INT64) -> WordPair:
        return WordPair(const(number % 2**32, U32), const(number >> 32, U32), dtype)

    @staticmethod
    def extended(x: Value, dtype: DType = INT64) -> WordPair:
        return WordPair(x.bits(U32), (x >> 31).bits(U32) if x.dtype == I32 else const(0, U32, x.lanes), dtype)

    @property
    def is_negative(self) -> Value:
        return self.high.bits(I32) < 0

    def __add__(self, other: WordPair) -> WordPair:
        low = self.low + other.low
        return WordPair(low, self.high + other.high + select(low < self.low, 1, 0, U32), self.dtype)

    def __sub__(self, other: WordPair) -> WordPair:
        borrow = select(self.low < other.low, 1, 0, U32)
        return WordPair(self.low - other.low, self.high - other.high - borrow, self.dtype)

    def __mul__(self, other: WordPair) -> WordPair:
        high = multiply_high(self.low, other.low) + self.low * other.high + self.high * other.low
        return WordPair(self.low * other.low, high, self.dtype)

    def __neg__(self) -> WordPair:
        return WordPair.number(0, self.dtype) - self

    def __abs__(self) -> WordPair:
        return self.negated_if(self.is_negative) if self.dtype.kind == "i" else self

    def __and__(self, other: WordPair) -> WordPair:
        return WordPair(self.low & other.low, self.high & other.high, self.dtype)

    def __or__(self, other: WordPair) -> WordPair:
        return WordPair(self.low | other.low, self.high | other.high, self.dtype)

    def __xor__(self, other: WordPair) -> WordPair:
        return WordPair(self.low ^ other.low, self.high ^ other.high, self.dtype)

    def __invert__(self) -> WordPair:
        return WordPair(~self.low, ~self.high, self.dtype)

    def __lshift__(self, places: Value) -> WordPair:
        """By 0 to 63 places. A word's own shift counts them modulo 32."""
        low, high = self.low << (places & 31), (self.high << (places & 31)) | (self.low >> 1 >> (~places & 31))
        return WordPair(select(places < 32, low, 0), select(places < 32, high, low), self.dtype)

    def __rshift__(self, places: Value) -> WordPair:
        """Zeros come in from the left."""
        low, high = (self.low >> (places & 31)) | (self.high << 1 << (~places & 31)), self.high >> (places & 31)
        return WordPair(select(places < 32, low, high), select(places < 32, high, 0), self.dtype)

    def __lt__(self, other: WordPair) -> Value:
        top = I32 if self.dtype.kind == "i" else U32
        return (self.high.bits(top) < other.high.bits(top)) | (self.high.equals(other.high) & (self.low < other.low))

    def __le__(self, other: WordPair) -> Value:
        return ~(other < self)

    def equals(self, other: WordPair) -> Value:
        return ((self.low ^ other.low) | (self.high ^ other.high)).equals(0)

    def where(self, condition: Value, other: WordPair) -> WordPair:
        """This where the condition holds, and the other where it does not."""
        return WordPair(select(condition, self.low, other.low), select(condition, self.high, other.high), self.dtype)

    def negated_if(self, condition: Value) -> WordPair:
        return (-self).where(condition, self)

    def leading_zeros(self) -> Value:
        high, low = (call("leading_zeros", word).bits(I32) for word in (self.high, self.low))
        return select(high < 32, high, low + 32)

    def divided(self, other: WordPair) -> WordPair:
        """Rounded toward zero, and zero for a divisor of zero. Small numbers skip the long division."""
        unsigned, lanes = np.dtype(np.uint64), max(self.low.lanes, other.low.lanes)
        dividend, divisor = (WordPair(x.low, x.high, unsigned) for x in (abs(self), abs(other)))
        by_zero = (divisor.low | divisor.high).equals(0)
        low, high = Var(dividend.low // select(divisor.low.equals(0), 1, divisor.low)), Var(const(0, U32, lanes))
        tops = dividend.high | divisor.high
        with when((tops[0] | tops[1] | tops[2] | tops[3]) > 0):
            low.value = const(0, U32)
            rest = [Var(word.splat(lanes)) for word in (dividend.low, dividend.high)]
            for step in loop(0, 64):
                place, left = const(63 - step, I32), WordPair(rest[0].value, rest[1].value, unsigned)
                fits = divisor <= left >> place
                left = (left - (divisor << place)).where(fits, left)
                bit = WordPair.extended(select(fits, 1, 0, U32)) << place
                rest[0].value, rest[1].value = left.low, left.high
                low.value |= bit.low
                high.value |= bit.high
        quotient = WordPair.number(0, self.dtype).where(by_zero, WordPair(low.value, high.value))
        return quotient.negated_if((self ^ other).is_negative) if self.dtype.kind == "i" else quotient


def multiply_high(left: Value, right: Value) -> Value:
    """The upper word of the product of two unsigned words."""
    (a, b), (c, d) = ((word >> 16, word & 0xFFFF) for word in (left, right))
    middle = a * d + (b * d >> 16)
    return a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)
