"""Scalars and four-lane vectors of 32-bit numbers, with Python's operators.

A Python number or a scalar beside a vector is broadcast to its lanes.
"""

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
    """An expression in the shader: usually the name that `define` gave to a result."""

    text: str
    dtype: DType
    lanes: int = 1
    upper_bound: Dim | None = None  # a size that it never exceeds, for counting the iterations of a loop

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use `when` or `select`")

    def __add__(self, other: Operand) -> Value:
        return self if self._is_identity(other, 0) else call("+", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if self._is_identity(other, 0) else call("-", self, other)

    def __rsub__(self, other: float) -> Value:
        return call("-", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if self._is_identity(other, 1) else call("*", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        return call("/", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return call("/", other, self)

    def __floordiv__(self, other: Index) -> Value:
        """Only for numbers that are not negative.

        A GPU emulates integer division, and signs would make that slower still.
        """
        return self if self._is_identity(other, 1) else call("/", self.bits(U32), _unsigned(other)).bits(self.dtype)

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

    def __lshift__(self, amount: Index) -> Value:
        return self if self._is_identity(amount, 0) else call("<<", self, _unsigned(amount))

    def __rshift__(self, amount: Index) -> Value:
        return self if self._is_identity(amount, 0) else call(">>", self, _unsigned(amount))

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
        """Converts the number to another type."""
        return self if dtype == self.dtype else call("convert", self, dtype=dtype)

    def bits(self, dtype: DType) -> Value:
        """A bitcast: the same bits read as another type."""
        return self if dtype == self.dtype else call("bitcast", self, dtype=dtype)

    def splat(self, lanes: int) -> Value:
        """Broadcasts a scalar to so many lanes."""
        if lanes == self.lanes:
            return self
        shader = current()
        template = "splat_bool" if self.dtype == BOOL else "splat"
        return Value(shader.render(template, self, type=shader.language.type(self.dtype, lanes)), self.dtype, lanes)

    def _is_identity(self, other: Operand, number: int) -> bool:
        return self.dtype != F32 and isinstance(other, int) and other == number


Index: TypeAlias = Value | int
Operand: TypeAlias = Value | float


def define(expression: str, dtype: DType, lanes: int, *, pure: bool = True) -> Value:
    shader = current()
    return Value(shader.define(expression, shader.language.type(dtype, lanes), pure=pure), dtype, lanes)


def call(template: str, *operands: Operand, dtype: DType | None = None, lanes: int = 0) -> Value:
    """Applies one of the language's `templates` to the operands.

    Python numbers take the type of the first `Value`. So does the result, unless `dtype` is given.
    """
    values = [x for x in operands if isinstance(x, Value)]
    operand_dtype = values[0].dtype
    operand_lanes = max(x.lanes for x in values)
    arguments = [(x if isinstance(x, Value) else _literal(x, operand_dtype)).splat(operand_lanes) for x in operands]
    dtype = operand_dtype if dtype is None else dtype
    lanes = lanes or operand_lanes
    shader = current()
    return define(shader.render(template, *arguments, type=shader.language.type(dtype, lanes)), dtype, lanes)


def const(number: Operand, dtype: DType, lanes: int = 1) -> Value:
    """A constant.

    It is given a name so that WGSL does not fold it, since there a constant expression that overflows is an error.
    """
    if isinstance(number, Value):
        return number.splat(max(lanes, number.lanes))
    return define(_literal(number, dtype).splat(lanes).text, dtype, lanes)


def vector(lanes: Sequence[Value]) -> Value:
    shader = current()
    dtype = lanes[0].dtype
    return define(shader.render("vector", *lanes, type=shader.language.type(dtype, 4)), dtype, 4)


def select(condition: Value, if_true: Operand, if_false: Operand, dtype: DType = I32) -> Value:
    """`dtype` is the result's type if both choices are Python numbers."""
    dtype = next((x.dtype for x in (if_true, if_false) if isinstance(x, Value)), dtype)
    options = [x if isinstance(x, Value) else _literal(x, dtype) for x in (if_true, if_false)]
    lanes = max(x.lanes for x in (condition, *options))
    return define(current().render("select", condition, *(x.splat(lanes) for x in options)), dtype, lanes)


def fma(x: Operand, y: Operand, addend: Operand) -> Value:
    """x * y + addend. For floats it may be rounded once or twice."""
    factor = next(operand for operand in (x, y) if isinstance(operand, Value))
    return call("fma", x, y, addend) if factor.dtype == F32 else call("*", x, y) + addend


def smaller(left: Operand, right: Operand) -> Any:
    """The minimum. If one operand is NaN, the result may be either. It keeps an operand's upper bound, for `loop`."""
    minimum = _extreme(min, left, right)
    if not isinstance(minimum, Value):
        return minimum
    bounds = (x.upper_bound if isinstance(x, Value) else x for x in (right, left))
    return replace(minimum, upper_bound=next((bound for bound in bounds if isinstance(bound, Dim)), None))


def larger(left: Operand, right: Operand) -> Any:
    return _extreme(max, left, right)


def _extreme(function: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Any:
    """Applies `min` or `max`: in Python if both operands are numbers, and otherwise in the shader."""
    values = [x for x in (left, right) if isinstance(x, Value)]
    if not values:
        return function(left, right)
    prefix = "float_" if values[0].dtype == F32 else ""
    return call(prefix + function.__name__, left, right)


def _unsigned(number: Index) -> Value:
    return number.bits(U32) if isinstance(number, Value) else _literal(number, U32)


def _literal(number: float, dtype: DType) -> Value:
    if dtype == F32:
        single = np.float32(number)
        if not math.isfinite(single):  # neither language has a literal for it that every compiler accepts
            return const(int(single.view(np.uint32)), U32).bits(F32)
        # The shortest digits of the largest float32 are a little above it, and would overflow.
        digits = repr(float(single)) if abs(single) > 1e38 else str(single)
    elif dtype == I32 and number == -(2**31):
        return const(2**31, U32).bits(I32)
    else:
        digits = str(int(number) % 2**32 if dtype == U32 else int(number))
    text = current().language.literals[dtype].format(digits)
    return Value(f"({text})" if text.startswith("-") else text, dtype)
