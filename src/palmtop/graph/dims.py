"""Symbolic dimensions: integer polynomials over named sizes.

An `Expr` is a sum of terms, and each term is an integer coefficient times a product of atoms. An atom is a `Symbol`,
such as `batch`, or a `Call` of a function that a polynomial cannot express, such as `floordiv(height, 2)`.

Expressions are kept in one canonical form, so `==` tells whether two are known to be equal.
An expression that simplifies to a number is a plain `int`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, TypeAlias

from palmtop.errors import UnsupportedError
from palmtop.size_steps import FUNCTIONS, SCALE_UNIT, to_float32

MAX_DEPTH = 64
"""How deeply calls may be nested in one expression."""
_MAX_ATOMS = 4096
"""The limit on the atoms in one expression. Real models need a few dozen, but each operation can double them."""
_MAX_PROOF_CASES = 64
"""How many cases `at_most` may examine before it gives up."""

_memoised = lru_cache(maxsize=4096)
"""A model asks the same few questions about its sizes in every layer."""


@dataclass(frozen=True)
class Symbol:
    """A size that is known only at run time. A model refuses inputs that put it outside `min..max`."""

    name: str
    min: int = 1
    max: int | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def bounds(self) -> tuple[float, float]:
        return self.min, math.inf if self.max is None else self.max

    def bounds_up_to(self, largest: float) -> tuple[float, float]:
        """The symbol's range, with its upper end lowered to `largest` as far as `min` allows."""
        return self.min, max(min(self.bounds[1], largest), self.min)


@dataclass(frozen=True)
class Call:
    """A function of two dimensions that a polynomial cannot express; `function` is a key of `FUNCTIONS`."""

    function: str
    left: Dim
    right: Dim

    def __post_init__(self) -> None:
        _require_not_too_complex(self.depth <= MAX_DEPTH)

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def depth(self) -> int:
        inner = (atom for side in (self.left, self.right) for atoms, _ in _terms(side) for atom in atoms)
        return 1 + max((atom.depth for atom in inner if isinstance(atom, Call)), default=0)

    @cached_property
    def atom_count(self) -> int:
        return 1 + _atom_count((*_terms(self.left), *_terms(self.right)))

    def bounds_up_to(self, largest: float) -> tuple[float, float]:
        """An interval that holds every value of the call while no symbol is above `largest`."""
        if largest not in self._known_bounds:
            self._known_bounds[largest] = self._find_bounds(largest)
        return self._known_bounds[largest]

    @cached_property
    def _known_bounds(self) -> dict[float, tuple[float, float]]:
        return {}

    def _find_bounds(self, largest: float) -> tuple[float, float]:
        left, right = bounds(self.left, largest), bounds(self.right, largest)
        if self.function == "max" and self.left == -self.right:  # an absolute value
            return max(left[0], right[0], 0), max(left[1], right[1])
        if self.function == "mod":
            low, high = min(right[0] + 1, 0), max(right[1] - 1, 0)
            # A divisor of zero leaves the dividend as it is.
            return (min(low, left[0]), max(high, left[1])) if right[0] <= 0 <= right[1] else (low, high)
        if self.function in ("min", "max"):
            choose = FUNCTIONS[self.function]
            return choose(left[0], right[0]), choose(left[1], right[1])
        if self.function == "scale":
            scale = FUNCTIONS["scale"]
            factor = fixed(self.right)
            low, high = sorted(scale(int(end), factor) if abs(end) < 2**64 else end * factor for end in left)
            return low, high
        # The function is `floordiv`.
        if isinstance(self.right, int) and self.right > 0:
            low, high = (end if math.isinf(end) else end // self.right for end in left)
            return low, high
        magnitude = max(map(abs, left))
        return (0 if left[0] >= 0 and right[0] >= 0 else -magnitude), magnitude

    @cached_property
    def _text(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Monomial: TypeAlias = tuple[Symbol | Call, ...]


@dataclass(frozen=True, repr=False)
class Expr:
    """A sum of monomials, each with a non-zero coefficient. Build one with `symbol` and arithmetic."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other) if other else self

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return _product(self, other)
        factor = operator.index(other)
        if factor == 0:
            return 0
        return self if factor == 1 else Expr(tuple((atoms, n * factor) for atoms, n in self.terms))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        products = ("*".join(map(str, atoms if n == 1 and atoms else (n, *atoms))) for atoms, n in self.terms)
        return " + ".join(products).replace("+ -", "- ")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Sizes: TypeAlias = Mapping[str, int]


def symbol(name: str, min: int = 1, max: int | None = None) -> Expr:
    return _atom(Symbol(name, min, max))


def as_symbol(dim: Dim) -> Symbol | None:
    """The `Symbol`, if `dim` is one symbol and nothing else."""
    match _terms(dim):
        case (((Symbol() as alone,), 1),):
            return alone
    return None


def fixed(dim: Dim) -> int:
    """Return `dim` as an int. The caller must know that it is not symbolic."""
    assert isinstance(dim, int), f"{dim} is not fixed"
    return dim


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(dim: Dim, divisor: Dim) -> Dim:
    return (dim + divisor - 1) // divisor


def round_up(dim: Dim, multiple: int) -> Dim:
    return ceil_div(dim, multiple) * multiple


def minimum(left: Dim, right: Dim) -> Dim:
    if at_most(left, right):
        return left
    return right if at_most(right, left) else _atom(Call("min", *sorted((left, right), key=str)))


def maximum(left: Dim, right: Dim) -> Dim:
    if at_most(left, right):
        return right
    return left if at_most(right, left) else _atom(Call("max", *sorted((left, right), key=str)))


def remainder(dividend: Dim, divisor: Dim) -> Dim:
    """The same value as `dividend % divisor`, as one call of `mod`.

    The operator `%` expands to `dividend - dividend // divisor * divisor`, which can cancel against a quotient
    elsewhere. This form cannot, but it is shorter and has tighter bounds.
    """
    if at_most(0, dividend) and at_most(dividend + 1, divisor):
        return dividend
    as_polynomial = dividend % divisor if divisor else dividend
    return as_polynomial if isinstance(as_polynomial, int) else _atom(Call("mod", dividend, divisor))


def scaled(dim: Dim, factor: float) -> Dim:
    """`floor(dim * factor)`, where `dim` and the product are rounded to float32. `factor` is a float32."""
    if isinstance(dim, int):
        return math.floor(to_float32(to_float32(dim) * factor))
    _require_not_too_complex(abs(factor) < 2**31)
    if factor * SCALE_UNIT % 1:  # Too fine for the fixed point. Scaling by a power of two changes no rounding.
        return scaled(dim, factor * 256) // 256
    return _atom(Call("scale", dim, int(factor * SCALE_UNIT)))


@_memoised
def at_most(left: Dim, right: Dim) -> bool:
    """Whether `left <= right` is certain for every allowed size."""
    return _is_never_negative(right - left, iter(range(_MAX_PROOF_CASES, 0, -1)))


def bounds(dim: Dim, largest: float = math.inf) -> tuple[float, float]:
    """An interval that holds every value of `dim` while no symbol is above `largest`. Its ends may be infinite."""
    low: float = 0
    high: float = 0
    for atoms, coefficient in _terms(dim):
        ends: list[float] = [coefficient]
        for atom in atoms:
            ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.bounds_up_to(largest)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def evaluate(dim: Dim, sizes: Mapping[str, Any], functions: Mapping[str, Callable[[Any, Any], Any]] = FUNCTIONS) -> Any:
    """The value of `dim`. Sizes may be anything with `+` and `*`, such as a code generator's integers."""
    total = 0
    for atoms, term in _terms(dim):
        for atom in atoms:
            if isinstance(atom, Symbol):
                term = sizes[atom.name] * term
            else:
                operands = (evaluate(side, sizes, functions) for side in (atom.left, atom.right))
                term = functions[atom.function](*operands) * term
        total = term + total
    return total


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replace the symbols that `sizes` names by their expressions, and simplify the result."""
    functions: dict[str, Callable[[Dim, Dim], Dim]] = {
        "floordiv": _floordiv,
        "mod": remainder,
        "min": minimum,
        "max": maximum,
        "scale": lambda size, factor: scaled(size, fixed(factor) / SCALE_UNIT),
    }

    @cache
    def substitute_atom(atom: Symbol | Call) -> Dim:
        if isinstance(atom, Symbol):
            return sizes.get(atom.name, _atom(atom))
        return functions[atom.function](substitute_in(atom.left), substitute_in(atom.right))

    def substitute_in(part: Dim) -> Dim:
        return sum(coefficient * product(map(substitute_atom, atoms)) for atoms, coefficient in _terms(part))

    return substitute_in(dim)


def atoms_in(dim: Dim) -> Iterator[Symbol | Call]:
    """Every symbol and call in `dim`, including those in the arguments of calls."""
    for atoms, _ in _terms(dim):
        for atom in atoms:
            yield atom
            if isinstance(atom, Call):
                yield from atoms_in(atom.left)
                yield from atoms_in(atom.right)


def symbols_in(dim: Dim) -> list[Symbol]:
    return list(dict.fromkeys(atom for atom in atoms_in(dim) if isinstance(atom, Symbol)))


def concrete(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    """The shape in numbers, once `sizes` gives the value of each symbol."""
    return tuple(evaluate(dim, sizes) for dim in shape)


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), operator.index(dim)),) if dim else ()


def _atom(atom: Symbol | Call) -> Expr:
    return Expr((((atom,), 1),))


@_memoised
def _sum(left: Expr, right: Dim) -> Dim:
    return _polynomial([*left.terms, *_terms(right)])


@_memoised
def _product(left: Expr, right: Expr) -> Dim:
    _require_not_too_complex(len(left.terms) * len(right.terms) <= _MAX_ATOMS)
    return _polynomial((a + b, m * n) for a, m in left.terms for b, n in right.terms)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """Bring terms into the canonical form: like terms added up, zeros dropped, and the rest in a fixed order."""
    total: Counter[Monomial] = Counter()
    for atoms, coefficient in terms:
        total[tuple(sorted(atoms, key=str))] += coefficient
    kept = sorted(((atoms, n) for atoms, n in total.items() if n), key=lambda term: (-len(term[0]), str(term[0])))
    _require_not_too_complex(_atom_count(kept) <= _MAX_ATOMS)
    return Expr(tuple(kept)) if any(atoms for atoms, _ in kept) else total[()]


def _atom_count(terms: Iterable[tuple[Monomial, int]]) -> int:
    return sum(atom.atom_count if isinstance(atom, Call) else 1 for atoms, _ in terms for atom in atoms)


def _require_not_too_complex(is_within_limit: bool) -> None:
    if not is_within_limit:
        raise UnsupportedError("a size follows from the inputs' in too many steps; export the model with fixed sizes")


@_memoised
def _floordiv(dividend: Dim, divisor: Dim) -> Dim:
    """Floor division. Terms that the divisor divides exactly are taken out of the call, as a reshape's -1 needs."""
    if divisor == 0:
        return 0
    if dividend == divisor:
        return 1
    if bounds(divisor)[1] < 0:
        return _floordiv(-dividend, -divisor)
    if len(_terms(divisor)) != 1:
        exact = _exact_quotient(dividend, divisor)
        return _atom(Call("floordiv", dividend, divisor)) if exact is None else exact
    ((divisor_atoms, factor),) = _terms(divisor)
    whole, left_over = [], []
    for atoms, coefficient in _terms(dividend):
        if coefficient % factor == 0 and Counter(divisor_atoms) <= Counter(atoms):
            whole.append((tuple((Counter(atoms) - Counter(divisor_atoms)).elements()), coefficient // factor))
        else:
            left_over.append((atoms, coefficient))
    rest = _polynomial(left_over)
    if isinstance(rest, int) and isinstance(divisor, int):
        return _polynomial(whole) + rest // divisor
    if isinstance(rest, Expr) and isinstance(divisor, int) and divisor > 0:
        return _polynomial(whole) + _floordiv_by_number(rest, divisor)
    return _polynomial(whole) + (_atom(Call("floordiv", rest, divisor)) if rest else 0)


def _floordiv_by_number(dividend: Expr, divisor: int) -> Dim:
    """Divide by a positive number, and bring the quotient into a canonical form.

    Two paths through strided layers then arrive at the same expression for the same size.
    """
    if dividend.terms[0][1] < 0:
        return -ceil_div(-dividend, divisor)
    if (common := math.gcd(divisor, *(n for atoms, n in dividend.terms if atoms))) > 1:
        return _polynomial((atoms, n // common) for atoms, n in dividend.terms) // (divisor // common)
    # Nested divisions become one: (a // m + b) // n is (a + b * m) // (m * n).
    for quotient, inner, inner_divisor, coefficient in _quotients(dividend):
        if coefficient == 1 and inner_divisor * divisor < 2**31:  # far from overflowing in generated code
            return (inner + (dividend - quotient) * inner_divisor) // (inner_divisor * divisor)
    low, high = bounds(dividend)
    if math.isfinite(high - low) and low // divisor == high // divisor:
        return int(low // divisor)
    carried = dict(dividend.terms).get((), 0) // divisor
    return _atom(Call("floordiv", dividend - carried * divisor, divisor)) + carried


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Divide one polynomial by another, by long division. Returns None if that leaves a remainder."""

    def leading(dim: Dim) -> tuple[Counter[Symbol | Call], int]:
        atoms, coefficient = max(_terms(dim), key=lambda term: (len(term[0]), list(map(str, term[0]))))
        return Counter(atoms), coefficient

    quotient: Dim = 0
    divisor_atoms, factor = leading(divisor)
    while dividend:
        atoms, coefficient = leading(dividend)
        if coefficient % factor or not divisor_atoms <= atoms:
            return None
        part = _polynomial([(tuple((atoms - divisor_atoms).elements()), coefficient // factor)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def _quotients(dim: Dim) -> Iterator[tuple[Expr, Dim, int, int]]:
    """For each term `coefficient * (dividend // divisor)` with a positive number as its divisor, yield its parts.

    They are the quotient, the dividend, the divisor and the coefficient.
    """
    for atoms, coefficient in _terms(dim):
        match atoms:
            case (Call("floordiv", dividend, int(divisor)) as call,) if divisor > 0:
                yield _atom(call), dividend, divisor, coefficient


def _is_never_negative(dim: Dim, cases_left: Iterator[int]) -> bool:
    """Try to prove that `dim >= 0` at every allowed size. False means only that no proof was found.

    Intervals alone cannot show that `n - 2 * (n // 2) >= 0`, so a quotient is replaced by its value at the least
    favourable remainder. A `min` or `max` is replaced by each of its arguments in turn.
    `cases_left` counts down a budget that all branches of the proof share.
    """
    if bounds(dim)[0] >= 0:
        return True
    if not next(cases_left, 0):
        return False
    for quotient, dividend, divisor, coefficient in _quotients(dim):
        worst = dividend - (divisor - 1 if coefficient > 0 else 0)
        times_divisor = (dim - quotient * coefficient) * divisor + worst * coefficient + divisor - 1
        return _is_never_negative(times_divisor, cases_left)
    for atoms, coefficient in _terms(dim):
        match atoms:
            case (Call("min" | "max" as function, left, right) as call,):
                needed = any if (function == "max") == (coefficient > 0) else all
                cases = (dim + (side - _atom(call)) * coefficient for side in (left, right))
                return needed(_is_never_negative(case, cases_left) for case in cases)
    return False
