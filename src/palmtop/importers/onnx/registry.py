"""The table of converters, and the `Context` through which a converter asks about the node that it converts.

A converter takes a `Context`, then the op's inputs by position (None for one left out), then its attributes by their
ONNX names. It returns a node, or one node for each output. Its signature says what it supports: a node with an
attribute that the converter does not take is reported as unsupported. A converter that takes `**window`, as the
convolutions do, is given every attribute.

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
    """A decorator that registers a converter for these ONNX ops. An op of another domain is named `domain.Op`."""

    def register(converter: AnyConverter) -> AnyConverter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


@dataclass(frozen=True)
class Context:
    """What a converter knows about its node, and its access to the values of operands that decide a shape."""

    op_type: str
    name: str
    """The layer's name. The returned node gets it anyway, so pass it only to an earlier node that does the work."""
    opset: int
    output_count: int
    subgraph: Callable[[ir.Graph], Sequence[Node]]
    """Translates a graph attribute that has no inputs, such as a branch of an If, and returns its outputs."""
    _values: ShapeValues

    def try_value(self, operand: Node) -> Array | None:
        """The operand's value if it is known at import, and None otherwise.

        It is known if it depends only on constants. A small tensor may also depend on the sizes of the inputs, and its
        elements are then symbolic.
        """
        value = self._values.value_of(operand)
        if value is not None:
            return value
        stored = self.as_constant(operand)
        return stored.load() if stored else None

    def with_shape_equivalent(self, node: Node, simpler: Node) -> Node:
        """Return `node` as a converter's result, and declare that `simpler` has the same value.

        `node` is what runs. If the result goes on to decide a shape, the importer evaluates `simpler` instead.
        """
        named = replace(node, name=self.name)
        self._values.equate(named, simpler)
        return named

    def as_constant(self, node: Node) -> Node | None:
        """A lazy constant with the value of `node`, or None if `node` depends on more than constants."""
        if node.is_constant:
            return node
        if not self._values.depends_only_on_constants(node):
            return None
        return Constant(lambda: interpret(Graph((), {"": node}), {})[""], node.dtype, concrete(node.shape, {}))()

    def value(self, operand: Node) -> Array:
        """Like `try_value`, for an operand that decides a shape. If its value is not known, the node is unsupported."""
        value = self.try_value(operand)
        if value is None:
            raise UnsupportedError(DATA_DEPENDENT)
        return value

    def dims(self, operand: Integers) -> list[Dim]:
        """The elements of an integer operand, as dimensions that may be symbolic or negative."""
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
        """The elements of an integer operand, as sizes that must not be negative."""
        return tuple(map(as_size, self.dims(operand)))

    def axes(self, operand: Integers, rank: int) -> list[int]:
        """The elements of an operand, as distinct axes of a tensor of this rank. Negative ones count from the end."""
        axes = [as_axis(axis, rank) for axis in self.numbers(operand)]
        require(len(set(axes)) == len(axes), f"axes {axes} repeat")
        return axes


def as_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def as_size(dim: Dim) -> Dim:
    """Require that `dim` is not negative, and return it. Given `length - 2`, the importer learns that `length >= 2`."""
    require(not dims.at_most(dim, -1), f"{dim} is not a possible size")
    require_equal(dims.maximum(dim, 0), dim)
    return dim
