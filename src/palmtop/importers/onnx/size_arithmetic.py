"""Applies pointwise ops to symbolic sizes, with the same rounding and overflow as tensors of those values have.

An integer is represented as a `Dim`, a boolean as a `Dim` that is 0 or 1, and a float as a `Ratio`.

Often a result has a simple form only while nothing overflows or rounds. It is then returned with `SizeLimits`, the
largest size of each symbol for which it is right. A model takes on those limits only if the result decides a shape.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Array, Dim, DType, Op, dims, ops

SMALL_SIZE = 16
"""If arithmetic overflows at sizes as small as this, the model is assumed to rely on the wrap-around."""
MIN_SIZE_LIMIT = 4096
"""No symbol is limited to less than this only to keep the arithmetic simple."""
MAX_SIZE = 2**30
"""A result that is right up to this size needs no limit."""

SizeLimits: TypeAlias = frozenset[tuple[dims.Symbol, int]]
"""Pairs of a symbol and its largest value for which a result is right."""


def _remainder(function: np.ufunc, x: Array, y: Array) -> Any:
    """Apply `np.mod` or `np.fmod`. An integer divided by zero gives zero, so the remainder is then the dividend."""
    return function(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, function(x, y))


floored_mod = ops.Elementwise("floored_mod", 2, "iuf", functools.partial(_remainder, np.mod))
truncated_mod = ops.Elementwise("truncated_mod", 2, "iuf", functools.partial(_remainder, np.fmod))
"""The remainder with the sign of the divisor, and the remainder with the sign of the dividend.

No backend runs these ops. The converter of Mod emits primitives, and names one of these as their shape equivalent.
"""


class UndecidedError(Exception):
    """The result depends on the sizes in a way that a dimension cannot express."""


@dataclass(frozen=True)
class Ratio:
    """A float that depends on the sizes, as a fraction. An example is `height / 2` in `ceil(height / 2)`."""

    numerator: Dim
    denominator: int = 1

    @staticmethod
    def of(number: "Ratio | float") -> "Ratio":
        if isinstance(number, Ratio):
            return number
        if not math.isfinite(number):
            raise UndecidedError
        return Ratio(*float(number).as_integer_ratio())

    @property
    def is_exact(self) -> bool:
        """Whether the float equals the fraction, as it does if the denominator is a power of two.

        Otherwise the float is only close to the fraction, and only their floors are sure to agree.
        """
        return self.denominator.bit_count() == 1

    def __neg__(self) -> "Ratio":
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: "Ratio") -> "Ratio":
        denominator, (ours, theirs) = _over_common_denominator(self, other)
        return Ratio(ours - theirs, denominator)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        if not isinstance(other.numerator, int) or not other.numerator:
            raise UndecidedError
        factor = other.denominator if other.numerator > 0 else -other.denominator
        return Ratio(self.numerator * factor, self.denominator * abs(other.numerator))

    def floor(self) -> Dim:
        return self.numerator // self.denominator

    def truncated(self) -> Dim:
        """Round toward zero, as a cast to an integer does."""
        if dims.at_most(0, self.numerator) or self.denominator == 1:
            return self.floor()
        return dims.maximum(self.floor(), 0) - dims.maximum((-self).floor(), 0)


@dataclass(frozen=True)
class _RoundedProduct(Ratio):
    """`size * factor`, rounded to float32.

    Its floor is computed from `size` and `factor`, because the numerator is too large for some backends' integers.
    """

    size: Dim = 0
    factor: float = 1

    @staticmethod
    def of_size(size: Dim, factor: float) -> Ratio:
        whole, denominator = factor.as_integer_ratio()
        return _RoundedProduct(dims.scaled(size, whole), denominator, size, factor)

    def __neg__(self) -> Ratio:
        return self.of_size(self.size, -self.factor)

    def floor(self) -> Dim:
        return dims.scaled(self.size, self.factor)


class Calculation:
    """Applies one op to one element of each operand.

    Afterwards, `limits` has the sizes up to which the result is right.
    """

    def __init__(self, op: Op, operand_type: DType, result_type: DType) -> None:
        self._op = op
        self._operand_type = operand_type
        self._result_type = result_type
        self.limits: SizeLimits = frozenset()

    def __call__(self, *operands: Any) -> Any:
        if not any(isinstance(x, dims.Expr | Ratio) for x in operands) and self._op != ops.where:
            with np.errstate(all="ignore"):
                result = self._op.evaluate({}, *(np.array(x, self._operand_type) for x in operands))
                return np.asarray(result).astype(self._result_type).item()
        if self._op == ops.where and not isinstance(operands[0], dims.Expr):
            return operands[1] if operands[0] else operands[2]
        if isinstance(self._op, ops.Cast):
            return self._cast(*operands)
        if self._operand_type.kind == "f":
            return self._on_floats(*operands)
        functions = _ON_BOOLEANS if self._operand_type == BOOL else _ON_INTEGERS
        if self._op not in functions:
            raise UndecidedError
        return self._as_integer(functions[self._op](*(int(x) if isinstance(x, bool) else x for x in operands)))

    def _cast(self, x: Dim | Ratio) -> Dim | Ratio:
        if self._result_type.kind == "f":
            is_unchanged = isinstance(x, Ratio) and self._result_type.itemsize >= self._operand_type.itemsize
            return x if is_unchanged else self._as_float(x if isinstance(x, Ratio) else Ratio(x))
        if self._result_type == BOOL:
            return 1 - _equal(x.numerator if isinstance(x, Ratio) else x, 0)
        return self._as_integer(x.truncated() if isinstance(x, Ratio) else x)

    def _on_floats(self, *operands: Any) -> Dim | Ratio:
        op = self._op
        condition, floats = (operands[:1], operands[1:]) if op == ops.where else ((), operands)
        ratios = [Ratio.of(x) for x in floats]
        first, *others = ratios
        if op == ops.neg:
            return -first
        if op == ops.floor:
            return Ratio(first.floor())
        if not all(x.is_exact for x in ratios):
            raise UndecidedError
        if op == ops.div:
            return self._as_float(first / others[0])
        if op == ops.mul:
            return self._product(first, others[0])
        denominator, numerators = _over_common_denominator(*ratios)
        if op == ops.rint:
            below = first.floor()
            twice_the_fraction = 2 * (first.numerator - below * denominator)
            is_odd = dims.remainder(below, 2)  # A tie rounds to the even neighbour.
            return Ratio(below + _less(denominator, twice_the_fraction + is_odd))
        if op not in _ON_INTEGERS:
            raise UndecidedError
        result: Dim = _ON_INTEGERS[op](*condition, *numerators)
        if self._result_type == BOOL:
            return result
        can_round = op in (ops.add, ops.sub, floored_mod)
        return self._as_float(Ratio(result, denominator)) if can_round else Ratio(result, denominator)

    def _product(self, left: Ratio, right: Ratio) -> Ratio:
        exact = Ratio(left.numerator * right.numerator, left.denominator * right.denominator)
        # If the product outgrows float32's 24 bits at ordinary sizes, its rounding has to be reproduced.
        if self._result_type == FLOAT32 and _max_safe_size(exact.numerator, 2**24) < MIN_SIZE_LIMIT:
            for size, factor in ((left.numerator, right.numerator), (right.numerator, left.numerator)):
                if isinstance(factor, int):
                    return _RoundedProduct.of_size(size, factor / exact.denominator)
        return self._as_float(exact)

    def _as_float(self, exact: Ratio) -> Ratio:
        """`exact`, rounded to the type of the result."""
        if self._stays_within(exact.numerator, 2 << np.finfo(self._result_type).nmant):
            return exact
        if self._result_type == FLOAT32 and exact.is_exact and _max_safe_size(exact.numerator, 2**53) >= MIN_SIZE_LIMIT:
            return _RoundedProduct.of_size(exact.numerator, 1 / exact.denominator)
        raise UndecidedError

    def _as_integer(self, exact: Dim) -> Dim:
        """`exact`, wrapped around into the type of the result."""
        dtype = self._result_type
        if dtype == BOOL:
            return exact
        lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        # A wide type seldom overflows, so the plain expression is kept wherever that can be justified.
        if dtype.itemsize >= 4 and (dtype.kind == "i" or dims.at_most(0, exact)):
            if dtype.itemsize == 4 and self._stays_within(exact, highest):
                return exact
            if _max_safe_size(exact, highest) >= SMALL_SIZE and (dtype.itemsize == 8 or _is_element_count(exact)):
                return exact
        if dtype.itemsize == INT64.itemsize and not isinstance(exact, int):
            raise UndecidedError
        return dims.remainder(exact - lowest, highest - lowest + 1) + lowest

    def _stays_within(self, dim: Dim, magnitude: int) -> bool:
        """Whether `abs(dim) <= magnitude` at all reasonable sizes. Any limit that this needs is added to `limits`."""
        limit = _max_safe_size(dim, magnitude)
        if MIN_SIZE_LIMIT <= limit < MAX_SIZE:
            self.limits |= {(symbol, limit) for symbol in dims.symbols_in(dim) if symbol.bounds[1] > limit}
        return limit >= MIN_SIZE_LIMIT


@functools.lru_cache(maxsize=4096)
def _max_safe_size(dim: Dim, magnitude: int) -> int:
    """The largest power of two such that `abs(dim) <= magnitude` while no symbol is above it, or 0 if there is none."""
    limit = MAX_SIZE
    while limit and max(map(abs, dims.bounds(dim, limit))) > magnitude:
        limit //= 2
    return limit


def _is_element_count(dim: Dim) -> bool:
    """Whether `dim` is a plain product of sizes.

    Such a product overflows only for a tensor that is too large for the model's own integers to count.
    """
    return isinstance(dim, dims.Expr) and len(dim.terms) == 1 and 0 < dim.terms[0][1] <= 2**24


def _over_common_denominator(*ratios: Ratio) -> tuple[int, list[Dim]]:
    common = math.lcm(*(x.denominator for x in ratios))
    return common, [x.numerator * (common // x.denominator) for x in ratios]


def _absolute(dim: Dim) -> Dim:
    return dims.maximum(dim, -dim)


def _less(left: Dim, right: Dim) -> Dim:
    """1 where `left < right`, and 0 elsewhere."""
    if dims.at_most(left + 1, right):
        return 1
    return dims.minimum(dims.maximum(right - left, 0), 1)


def _equal(left: Dim, right: Dim) -> Dim:
    """1 where `left == right`, and 0 elsewhere."""
    if dims.at_most(left + 1, right) or dims.at_most(right + 1, left):
        return 0
    return 1 - dims.minimum(_absolute(left - right), 1)


def _choose(condition: Dim, chosen: Dim, other: Dim) -> Dim:
    return other + condition * (chosen - other)


def _divide(left: Dim, right: Dim) -> Dim:
    """Divide and round toward zero. That equals floor division if the division is exact or neither side is negative."""
    if left // right * right == left:
        return left // right
    if dims.at_most(right, 0):
        return -_divide_by_magnitude(left, -right)
    if not dims.at_most(0, right):
        return _divide_by_magnitude(left, _absolute(right)) * (1 - 2 * _less(right, 0))
    return _divide_by_magnitude(left, right)


def _divide_by_magnitude(left: Dim, right: Dim) -> Dim:
    """Divide and round toward zero, for a divisor that is not negative."""
    return dims.maximum(left, 0) // right - dims.maximum(-left, 0) // right


def _floored_mod(left: Dim, right: Dim) -> Dim:
    """The remainder with the sign of the divisor.

    Simple cases use `%`, which expands to a quotient. A size that is padded to a multiple then simplifies to that
    multiple, so a later reshape can be proved to fit.
    """
    is_plain = (
        isinstance(right, int) and right > 0 and not any(_is_other_than_quotient(atom) for atom in dims.atoms_in(left))
    )
    return left % right if is_plain else dims.remainder(left, right)


def _is_other_than_quotient(atom: dims.Symbol | dims.Call) -> bool:
    return isinstance(atom, dims.Call) and atom.function != "floordiv"


def _truncated_mod(left: Dim, right: Dim) -> Dim:
    positive, negative = (_floored_mod(dims.maximum(x, 0), _absolute(right)) for x in (left, -left))
    return positive - negative


_ON_INTEGERS: Mapping[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.div: _divide,
    floored_mod: _floored_mod,
    truncated_mod: _truncated_mod,
    ops.neg: operator.neg,
    ops.absolute: _absolute,
    ops.minimum: dims.minimum,
    ops.maximum: dims.maximum,
    ops.equal: _equal,
    ops.less: _less,
    ops.less_equal: lambda left, right: _less(left, right + 1),
    ops.where: _choose,
}
_ON_BOOLEANS: Mapping[Op, Callable[..., Any]] = {
    ops.bit_and: dims.minimum,
    ops.bit_or: dims.maximum,
    ops.bit_xor: lambda left, right: 1 - _equal(left, right),
    ops.bit_not: lambda value: 1 - value,
    ops.equal: _equal,
    ops.where: _choose,
}
