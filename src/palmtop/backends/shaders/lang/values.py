"""Values of 32 bits in one lane or four. Python numbers mix with them freely, and scalars spread over vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from palmtop.backends.shaders.lang.shader import BOOL, F32, I32, U32, current
from palmtop.graph import Dim, DType


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    dtype: DType
    lanes: int = 1
    upper_bound: Dim | None = None  # a size that it never exceeds, for counting the turns of a loop

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use `when` or `select`")

    def __add__(self, other: Operand) -> Value:
        return self if self._is_whole(other, 0) else call("+", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if self._is_whole(other, 0) else call("-", self, other)

    def __rsub__(self, other: float) -> Value:
        return call("-", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if self._is_whole(other, 1) else call("*", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        return call("/", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return call("/", other, self)

    def __floordiv__(self, other: Index) -> Value:
        """Of numbers that are not negative. A GPU has no divider, and signs would add to the long way round."""
        return self if self._is_whole(other, 1) else call("/", self.bits(U32), _unsigned(other)).bits(self.dtype)

    def __mod__(self, other: Index) -> Value:
        return call("%", self.bits(U32), _unsigned(other)).bits(self.dtype)

    def __neg__(self) -> Value:
        return 0 - self if self.dtype == U32 else call("neg", self)

    def __abs__(self) -> Value:
        return call("abs", self)

    def __and__(self, other: Index) -> Value:
        return call("&", self, other)

    def __or__(self, other: Index) -> Value:
        return call("|", self, other)

    def __xor__(self, other: Index) -> Value:
        return call("^", self, other)

    def __invert__(self) -> Value:
        return call("not" if self.dtype == BOOL else "~", self)

    def __lshift__(self, places: Index) -> Value:
        return self if self._is_whole(places, 0) else call("<<", self, _unsigned(places))

    def __rshift__(self, places: Index) -> Value:
        return self if self._is_whole(places, 0) else call(">>", self, _unsigned(places))

    def __lt__(self, other: Operand) -> Value:
        return call("<", self, other, dtype=BOOL)

    def __le__(self, other: Operand) -> Value:
        return call("<=", self, other, dtype=BOOL)

    def __gt__(self, other: Operand) -> Value:
        return call("<", other, self, dtype=BOOL)

    def __ge__(self, other: Operand) -> Value:
        return call("<=", other, self, dtype=BOOL)

    def equals(self, other: Operand) -> Value:
        return call("==", self, other, dtype=BOOL)

    def __getitem__(self, lane: int) -> Value:
        return self if self.lanes == 1 else Value(f"{self}.{'xyzw'[lane]}", self.dtype)

    def to(self, dtype: DType) -> Value:
        """The same number in another type."""
        return self if dtype == self.dtype else call("convert", self, dtype=dtype)

    def bits(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else call("bitcast", self, dtype=dtype)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        shader, template = current(), "splat_truth" if self.dtype == BOOL else "splat"
        return Value(shader.render(template, self, type=shader.language.type(self.dtype, lanes)), self.dtype, lanes)

    def _is_whole(self, other: Operand, number: int) -> bool:
        return self.dtype != F32 and isinstance(other, int) and other == number


Index: TypeAlias = Value | int
Operand: TypeAlias = Value | float


def define(expression: str, dtype: DType, lanes: int, *, pure: bool = True) -> Value:
    shader = current()
    return Value(shader.define(expression, shader.language.type(dtype, lanes), pure=pure), dtype, lanes)


def call(template: str, *operands: Operand, dtype: DType | None = None, lanes: int = 0) -> Value:
    """One of the language's `templates`. Numbers take the type of the first value, as the result does unless told."""
    values = [x for x in operands if isinstance(x, Value)]
    own, widest = values[0].dtype, max(x.lanes for x in values)
    spread = [(x if isinstance(x, Value) else _literal(x, own)).splat(widest) for x in operands]
    dtype, lanes = own if dtype is None else dtype, lanes or widest
    return define(current().render(template, *spread, type=current().language.type(dtype, lanes)), dtype, lanes)


def const(number: Operand, dtype: DType, lanes: int = 1) -> Value:
    """Named, so that WGSL does not fold it: there, a constant expression that overflows is an error."""
    if isinstance(number, Value):
        return number.splat(max(lanes, number.lanes))
    return define(_literal(number, dtype).splat(lanes).text, dtype, lanes)


def vector(lanes: Sequence[Value]) -> Value:
    shader, dtype = current(), lanes[0].dtype
    return define(shader.render("vector", *lanes, type=shader.language.type(dtype, 4)), dtype, 4)


def select(condition: Value, if_true: Operand, other: Operand, dtype: DType = I32) -> Value:
    """`dtype` is for a choice between two numbers."""
    dtype = next((x.dtype for x in (if_true, other) if isinstance(x, Value)), dtype)
    options = [x if isinstance(x, Value) else _literal(x, dtype) for x in (if_true, other)]
    lanes = max(x.lanes for x in (condition, *options))
    return define(current().render("select", condition, *(x.splat(lanes) for x in options)), dtype, lanes)


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    product: Any = next(x for x in (left, right) if isinstance(x, Value))
    return call("fma", left, right, addend) if product.dtype == F32 else call("*", left, right) + addend


def smaller(left: Operand, right: Operand) -> Any:
    """Either one, if one is NaN."""
    least = _extreme(min, left, right)
    if not isinstance(least, Value):
        return least
    bounds = (x.upper_bound if isinstance(x, Value) else x for x in (right, left))
    return replace(least, upper_bound=next((bound for bound in bounds if isinstance(bound, Dim)), None))


def larger(left: Operand, right: Operand) -> Any:
    return _extreme(max, left, right)


def _extreme(function: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Any:
    if (value := next((x for x in (left, right) if isinstance(x, Value)), None)) is None:
        return function(left, right)
    return call("float_" * (value.dtype == F32) + function.__name__, left, right)


def _unsigned(number: Index) -> Value:
    return number.bits(U32) if isinstance(number, Value) else _literal(number, U32)


def _literal(number: float, dtype: DType) -> Value:
    if dtype == F32:
        single = np.float32(number)
        if not math.isfinite(single):  # neither language can spell one that every compiler takes
            return const(int(single.view(np.uint32)), U32).bits(F32)
        digits = (
            repr(float(single)) if abs(single) > 1e38 else str(single)
        )  # the short form of the largest is too large
    elif dtype == I32 and number == -(2**31):
        return const(2**31, U32).bits(I32)
    else:
        digits = str(int(number) % 2**32 if dtype == U32 else int(number))
    text = current().language.literals[dtype].format(digits)
    return Value(f"({text})" if text.startswith("-") else text, dtype)
