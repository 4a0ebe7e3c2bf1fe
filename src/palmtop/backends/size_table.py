"""Converts between symbolic dimensions and their stored form, the list of steps that `palmtop.size_steps` describes."""

from collections.abc import Iterable
from functools import partial, reduce

from palmtop.graph import Dim, dims
from palmtop.size_steps import FUNCTIONS, SizeStep, evaluate_sizes


class SizeTable:
    """Collects the steps that compute some sizes. Each method returns a step's index, and no step is listed twice."""

    def __init__(self, symbols: Iterable[str] = ()) -> None:
        self.symbols = list(symbols)  # in the order in which the evaluator gets their values; new ones are appended
        self._steps: dict[SizeStep, int] = {}
        self._indices: dict[Dim | dims.Symbol | dims.Call, int] = {}

    @property
    def steps(self) -> list[SizeStep]:
        return list(self._steps)

    def size(self, dim: Dim | dims.Symbol | dims.Call) -> int:
        if dim not in self._indices:
            self._indices[dim] = self._add(dim)
        return self._indices[dim]

    def number(self, value: int) -> int:
        return self._step("number", int(value), 0)

    def calculate(self, function: str, left: int, right: int) -> int:
        """Apply one of `FUNCTIONS` to the results of two earlier steps."""
        return self._step(function, left, right)

    def _step(self, kind: str, a: int, b: int) -> int:
        return self._steps.setdefault((kind, a, b), len(self._steps))

    def _add(self, dim: Dim | dims.Symbol | dims.Call) -> int:
        match dim:
            case dims.Symbol(name):
                if name not in self.symbols:
                    self.symbols.append(name)
                return self._step("symbol", self.symbols.index(name), 0)
            case dims.Call(function, left, right):
                return self.calculate(function, self.size(left), self.size(right))
            case dims.Expr(terms):
                return reduce(partial(self.calculate, "add"), [self._term(*term) for term in terms])
        return self.number(dim)

    def _term(self, atoms: dims.Monomial, coefficient: int) -> int:
        factors = [self.size(atom) for atom in atoms]
        if coefficient != 1 or not factors:
            factors.append(self.number(coefficient))
        return reduce(partial(self.calculate, "mul"), factors)


def restore_dims(steps: Iterable[SizeStep], symbols: Iterable[str]) -> list[Dim]:
    """The dimension that each step computes. The limits of the symbols are not stored, so they come back with none."""

    def call(function: str, left: Dim, right: Dim) -> Dim:
        monomial = (dims.Call(function, left, right),)
        return dims.Expr(((monomial, 1),))

    calls = {name: partial(call, name) for name in FUNCTIONS if name not in ("add", "mul")}
    return evaluate_sizes(steps, [dims.symbol(name, 0) for name in symbols], {**FUNCTIONS, **calls})
