"""The table of converters, and what a converter may ask about the node at hand.

A converter takes a `Context`, then the op's inputs by position (None for one left out), then its attributes by their
ONNX names, and returns a node or one for each output. Its signature is the check: a node with an input or attribute
that it does not take is refused by name; the convolutions pass theirs on as `**window`.

It raises `UnsupportedError` for a valid case that it cannot express, and `GraphError` (through `require`) for an
invalid one. It need not avoid needless ops: the passes remove them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from palmtop.errors import UnsupportedError
from palmtop.graph import Array, Constant, Dim, Graph, Node, Shape, dims, interpret
from palmtop.graph.dims import concrete
from palmtop.graph.node import require, require_equal
from palmtop.importers.onnx.shape_values import ShapeValues
from palmtop.importers.onnx.size_arithmetic import Ratio

Integers: TypeAlias = Node | Sequence[int]
"""A list that is an attribute in older opsets and an input in newer ones."""

Converter: TypeAlias = Callable[..., Node | Sequence[Node]]
AnyConverter = TypeVar("AnyConverter", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
DATA_DEPENDENT = "the shape of its result depends on values computed at run time"


def converts(*op_types: str) -> Callable[[AnyConverter], AnyConverter]:
    def register(converter: AnyConverter) -> AnyConverter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


@dataclass(frozen=True)
class Context:
    """`subgraph` translates a graph attribute that has no inputs, and returns its outputs."""

    op_type: str
    name: str  # for the node that does the work, where that is not the one returned
    opset: int
    output_count: int
    subgraph: Callable[[ir.Graph], Sequence[Node]]
    _values: ShapeValues

    def known(self, operand: Node) -> Array | None:
        """The value, if it follows from constants or, for a small tensor, from the sizes of the inputs too."""
        value = self._values.of(operand)
        return stored.load() if value is None and (stored := self.as_constant(operand)) else value

    def meaning(self, node: Node, simpler: Node) -> Node:
        """`node`, as a converter's result. Wherever it decides a shape, `simpler` is reasoned about in its place."""
        named = replace(node, name=self.name)
        self._values.equate(named, simpler)
        return named

    def as_constant(self, node: Node) -> Node | None:
        """A constant that computes `node` when it is read, if that depends on constants alone."""
        if node.is_constant:
            return node
        if not self._values.is_fixed(node):
            return None
        return Constant(lambda: interpret(Graph((), {"": node}), {})[""], node.dtype, concrete(node.shape, {}))()

    def value(self, operand: Node) -> Array:
        """An operand that decides a shape, and so has to follow from constants and the sizes of the inputs."""
        value = self.known(operand)
        if value is None:
            raise UnsupportedError(DATA_DEPENDENT)
        return value

    def dims(self, operand: Integers) -> list[Dim]:
        if not isinstance(operand, Node):
            return list(operand)
        require(operand.dtype.kind in "iu", f"expected integers, not {operand.dtype}")
        return list(self.value(operand).ravel().tolist())

    def numbers(self, operand: Integers) -> list[Any]:
        """The elements of an operand that must not vary with the sizes of the inputs."""
        values = self.value(operand).ravel().tolist() if isinstance(operand, Node) else list(operand)
        if any(isinstance(value, dims.Expr | Ratio) for value in values):
            raise UnsupportedError("it needs fixed numbers, and is given some that follow from the inputs' sizes")
        return list(values)

    def shape(self, operand: Integers) -> Shape:
        return tuple(map(as_size, self.dims(operand)))

    def axes(self, operand: Integers, rank: int) -> list[int]:
        axes = [as_axis(axis, rank) for axis in self.numbers(operand)]
        require(len(set(axes)) == len(axes), f"axes {axes} repeat")
        return axes


def as_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def as_size(dim: Dim) -> Dim:
    """`dim`, which must not be negative. For `length - 2`, the importer learns from this that `length >= 2`."""
    require(not dims.at_most(dim, -1), f"{dim} is not a possible size")
    require_equal(dims.maximum(dim, 0), dim)
    return dim
