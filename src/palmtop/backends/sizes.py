"""Computes symbolic sizes inside a graph that is being written, from the shapes of that graph's inputs."""

from abc import ABC, abstractmethod
from functools import partial, reduce
from typing import Generic, TypeVar

from palmtop.graph import Dim, Graph, Node, dims
from palmtop.size_steps import SCALE_UNIT

Value = TypeVar("Value")


class SizeArithmetic(ABC, Generic[Value]):
    """Builds each size once, from the four kinds of step that a subclass emits."""

    def __init__(self, graph: Graph) -> None:
        self._sources = {
            symbol.name: (node, axis)
            for node in reversed(graph.inputs)
            for axis, dim in enumerate(node.shape)
            if (symbol := dims.as_symbol(dim))
        }
        self._sizes: dict[Dim | dims.Symbol | dims.Call, Value] = {}

    @abstractmethod
    def number(self, value: int) -> Value:
        """Emit a constant."""

    @abstractmethod
    def measure(self, source: Node, axis: int) -> Value:
        """Emit the length of one axis of an input."""

    @abstractmethod
    def calculate(self, function: str, left: Value, right: Value) -> Value:
        """Emit a function of two sizes: add, mul, floordiv, min or max."""

    @abstractmethod
    def scale(self, size: Value, factor: float) -> Value:
        """Emit the floor of a product that is computed in float32."""

    def size(self, dim: Dim | dims.Symbol | dims.Call) -> Value:
        if dim not in self._sizes:
            self._sizes[dim] = self._compute(dim)
        return self._sizes[dim]

    def _compute(self, dim: Dim | dims.Symbol | dims.Call) -> Value:
        match dim:
            case dims.Symbol(name):
                return self.measure(*self._sources[name])
            case dims.Call("mod", left, right):
                quotient = self.calculate("floordiv", self.size(left), self.size(right))
                return self.calculate("add", self.size(left), self.calculate("mul", quotient, self.size(-right)))
            case dims.Call("scale", size, int(factor)):
                return self.scale(self.size(size), factor / SCALE_UNIT)
            case dims.Call(function, left, right):
                return self.calculate(function, self.size(left), self.size(right))
            case dims.Expr(terms):
                factors = (atoms if atoms and number == 1 else (*atoms, number) for atoms, number in terms)
                products = (reduce(partial(self.calculate, "mul"), map(self.size, term)) for term in factors)
                return reduce(partial(self.calculate, "add"), products)
        return self.number(dim)
