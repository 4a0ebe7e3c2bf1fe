"""64-bit integers as pairs of 32-bit words. WGSL has no 64-bit type, and OpenCL on a phone need not have one."""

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
        """Extends a word to 64 bits: with its sign if it is an int32, and otherwise with zeros."""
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

    def __lshift__(self, amount: Value) -> WordPair:
        """Shifts by 0 to 63 bits.

        The amounts are masked, since a shift of a word by 32 or more is not defined everywhere.
        """
        low = self.low << (amount & 31)
        high = (self.high << (amount & 31)) | (self.low >> 1 >> (~amount & 31))
        return WordPair(select(amount < 32, low, 0), select(amount < 32, high, low), self.dtype)

    def __rshift__(self, amount: Value) -> WordPair:
        """A logical shift by 0 to 63 bits: zeros come in from the left."""
        low = (self.low >> (amount & 31)) | (self.high << 1 << (~amount & 31))
        high = self.high >> (amount & 31)
        return WordPair(select(amount < 32, low, high), select(amount < 32, high, 0), self.dtype)

    def __lt__(self, other: WordPair) -> Value:
        high_dtype = I32 if self.dtype.kind == "i" else U32
        return (self.high.bits(high_dtype) < other.high.bits(high_dtype)) | (
            self.high.equals(other.high) & (self.low < other.low)
        )

    def __le__(self, other: WordPair) -> Value:
        return ~(other < self)

    def equals(self, other: WordPair) -> Value:
        return ((self.low ^ other.low) | (self.high ^ other.high)).equals(0)

    def where(self, condition: Value, other: WordPair) -> WordPair:
        """Selects this number where the condition holds, and `other` where it does not."""
        return WordPair(select(condition, self.low, other.low), select(condition, self.high, other.high), self.dtype)

    def negated_if(self, condition: Value) -> WordPair:
        return (-self).where(condition, self)

    def leading_zeros(self) -> Value:
        high, low = (call("leading_zeros", word).bits(I32) for word in (self.high, self.low))
        return select(high < 32, high, low + 32)

    def divided(self, other: WordPair) -> WordPair:
        """The quotient rounded toward zero, or zero if the divisor is zero.

        Numbers that fit one word skip the long division.
        """
        unsigned = np.dtype(np.uint64)
        lanes = max(self.low.lanes, other.low.lanes)
        dividend, divisor = (WordPair(x.low, x.high, unsigned) for x in (abs(self), abs(other)))
        by_zero = (divisor.low | divisor.high).equals(0)
        low = Var(dividend.low // select(divisor.low.equals(0), 1, divisor.low))
        high = Var(const(0, U32, lanes))
        high_words = dividend.high | divisor.high
        with when((high_words[0] | high_words[1] | high_words[2] | high_words[3]) > 0):
            low.value = const(0, U32)
            remainder_words = [Var(word.splat(lanes)) for word in (dividend.low, dividend.high)]
            for step in loop(0, 64):
                bit_number = const(63 - step, I32)
                remainder = WordPair(remainder_words[0].value, remainder_words[1].value, unsigned)
                fits = divisor <= remainder >> bit_number
                remainder = (remainder - (divisor << bit_number)).where(fits, remainder)
                bit = WordPair.extended(select(fits, 1, 0, U32)) << bit_number
                remainder_words[0].value, remainder_words[1].value = remainder.low, remainder.high
                low.value |= bit.low
                high.value |= bit.high
        quotient = WordPair.number(0, self.dtype).where(by_zero, WordPair(low.value, high.value))
        return quotient.negated_if((self ^ other).is_negative) if self.dtype.kind == "i" else quotient


def multiply_high(left: Value, right: Value) -> Value:
    """The upper word of the product of two unsigned words, from the four products of their 16-bit halves."""
    left_high, left_low = left >> 16, left & 0xFFFF
    right_high, right_low = right >> 16, right & 0xFFFF
    middle = left_high * right_low + ((left_low * right_low) >> 16)
    return left_high * right_high + (middle >> 16) + ((left_low * right_high + (middle & 0xFFFF)) >> 16)
