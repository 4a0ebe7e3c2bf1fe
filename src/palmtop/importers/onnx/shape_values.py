"""Evaluates, at import, the small tensors that an ONNX model computes its shapes with.

Exporters write a dynamic shape as a chain of ordinary ops, such as Shape, Gather, Mul and Concat. The value of a small
tensor is known if it depends only on constants and the sizes of the inputs. It is held as a plain array or, if it
involves symbols, as an object array of dimensions (or of `Ratio`s, for floats).

Converters build ordinary nodes either way, and ask their `Context` for a value when they need one.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from palmtop.errors import InputError, UnsupportedError
from palmtop.graph import INT64, Array, Dim, DType, GraphError, Input, Node, Op, constant, dims, ops
from palmtop.graph.interpreter import evaluate_node
from palmtop.graph.node import require_equal
from palmtop.importers.onnx.size_arithmetic import Calculation, Ratio, SizeLimits, UndecidedError

MAX_ELEMENTS = 64
"""Larger tensors are not evaluated. This is more than any shape, list of axes or list of pads has."""
TYPICAL_SIZE = 1024
"""An expression is taken to fit 32 bits if it does so while no symbol is above this."""


class _KnownValue(NamedTuple):
    """A tensor's value, and for each element the `SizeLimits` within which it is right."""

    value: Array
    limits: Array

    @staticmethod
    def at_every_size(value: Array) -> "_KnownValue":
        return _KnownValue(value, np.full(value.shape, frozenset(), object))

    @property
    def all_limits(self) -> SizeLimits:
        return frozenset().union(*self.limits.flat)


class ShapeValues:
    """Finds and remembers the values of nodes, for one translation."""

    def __init__(self) -> None:
        self._known: dict[Node, _KnownValue | None] = {}
        self._is_constant: dict[Node, bool] = {}

    def depends_only_on_constants(self, node: Node) -> bool:
        """Whether `node`, however large, depends on no input and no symbolic size."""
        if node not in self._is_constant:
            self._is_constant[node] = node.is_foldable and all(map(self.depends_only_on_constants, node.inputs))
        return self._is_constant[node]

    def value_of(self, node: Node) -> Array | None:
        """The value of a small tensor, or None if it is not known.

        A value may be right only up to some size, as one that passed through floats is. This then requires the symbols
        to stay within that size, and the importer learns the limit from the resulting `DimMismatchError`.
        """
        known = self._look_up(node)
        if known is None:
            return None
        for symbol, limit in sorted(known.all_limits, key=lambda pair: (pair[1], pair[0].name)):
            size = dims.symbol(symbol.name, symbol.min, symbol.max)
            require_equal(dims.minimum(size, limit), size)
        return known.value

    def equate(self, node: Node, simpler: Node) -> None:
        """Record that `node` has the same value as `simpler`, which is easier to evaluate."""
        self._known[node] = self._look_up(simpler)

    def simplify(self, node: Node) -> Node:
        """Replace `node` by its value, if that is known, simple and right at every size. That leaves less to run."""
        # Filling this cache for each node as it is made keeps the recursion shallow later.
        self.depends_only_on_constants(node)
        known = self._look_up(node) if node.inputs else None
        if known is None or known.all_limits:
            return node
        is_symbolic = known.value.dtype == object
        if is_symbolic and (node.dtype.kind != "i" or not all(map(_is_safe_on_every_backend, known.value.flat))):
            return node
        simplified = tensor_of(known.value, node.dtype)
        self._known[simplified] = known
        return simplified

    def placeholder(self, node: Node, sizes: Mapping[str, Dim]) -> Node:
        """A replacement for a stale node, with its symbols replaced by `sizes`.

        It keeps only what later shapes can depend on: the node's shape, and its value if that is known.
        """
        if self.depends_only_on_constants(node):
            return node
        substitute = functools.partial(dims.substitute, sizes=sizes)
        known = self._look_up(node) if node.dtype.kind == "i" else None
        if known is not None:
            return tensor_of(np.asarray(np.frompyfunc(substitute, 1, 1)(known.value), object), node.dtype)
        return Input(node.name, node.dtype, tuple(map(substitute, node.shape)))()

    def _look_up(self, node: Node) -> _KnownValue | None:
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _evaluate(self, node: Node) -> _KnownValue | None:
        if not all(isinstance(dim, int) for dim in node.shape) or not dims.at_most(node.size, MAX_ELEMENTS):
            return None
        if isinstance(node.op, ops.Size):
            return _KnownValue.at_every_size(_as_plain_if_possible(np.array(node.op.dim, object), INT64))
        if not node.is_foldable:
            return None
        operands = [known for operand in node.inputs if (known := self._look_up(operand)) is not None]
        if len(operands) < len(node.inputs):
            return None
        try:
            if all(x.value.dtype != object and not x.all_limits for x in operands):
                return _KnownValue.at_every_size(evaluate_node(node, {}, *(x.value for x in operands)).copy())
            value, limits = (np.asarray(part, object) for part in _evaluate_symbolically(node, operands))
            return _KnownValue(_as_plain_if_possible(value, node.dtype), limits)
        except (UndecidedError, UnsupportedError):  # `dims` raises the latter for an expression that is too long.
            return None
        except InputError as error:
            raise GraphError(str(error)) from None


def tensor_of(value: Array, dtype: DType = INT64) -> Node:
    """A node that holds an array of numbers or dimensions."""
    if value.dtype != object:
        return constant(value, dtype)
    if value.ndim:
        elements = [ops.Reshape((1,))(ops.Size(dim)()) for dim in value.flat]
        node = ops.Reshape(value.shape)(ops.Concat(0)(*elements)) if elements else constant(value, INT64)
    else:
        node = ops.Size(value.item())()
    return node if dtype == INT64 else ops.Cast(dtype)(node)


def _is_safe_on_every_backend(dim: Dim) -> bool:
    """Whether `dim` can be left to a backend's evaluator of sizes. If not, it stays as ops on tensors.

    Some backends evaluate sizes in 32 bits, and some stop at a division by zero.
    """
    calls = [atom for atom in dims.atoms_in(dim) if isinstance(atom, dims.Call)]
    if any(call.function in ("floordiv", "mod") and not dims.at_most(1, call.right) for call in calls):
        return False
    steps = [dim, *(side for call in calls for side in (call.left, call.right))]
    return all(abs(end) < 2**31 for step in steps for end in dims.bounds(step, TYPICAL_SIZE))


def _as_plain_if_possible(value: Array, dtype: DType) -> Array:
    """Convert an object array to `dtype`, unless an element is symbolic."""
    return value if any(isinstance(dim, dims.Expr | Ratio) for dim in value.flat) else value.astype(dtype)


def _evaluate_symbolically(node: Node, operands: Sequence[_KnownValue]) -> tuple[Any, Any]:
    """Return an array of the node's elements, and an array of their limits. Raises `UndecidedError` if it cannot."""
    values = [x.value.astype(object) for x in operands]
    limits = [x.limits for x in operands]
    match node.op:
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Concat():
            return node.op.evaluate({}, *values), node.op.evaluate({}, *limits)
        case ops.Gather():
            indices = operands[1]
            if indices.value.dtype != object and not indices.all_limits:
                return node.op.evaluate({}, values[0], indices.value), node.op.evaluate({}, limits[0], indices.value)
        case ops.Pointwise():
            calculate = functools.partial(_calculate_element, node.op, node)
            return np.frompyfunc(calculate, 2 * len(operands), 2)(*values, *limits)  # type: ignore[no-any-return]
        case ops.Reduce(combine) if node.size == 1 and values[0].size and node.dtype.kind != "f":
            total, *elements = values[0].flat
            total_limits = operands[0].all_limits
            for element in elements:
                total, total_limits = _calculate_element(combine, node, total, element, total_limits, frozenset())
            shape = (1,) * node.rank
            return np.full(shape, total, object), np.full(shape, total_limits, object)
    raise UndecidedError


def _calculate_element(op: Op, node: Node, *arguments: Any) -> tuple[Any, SizeLimits]:
    """Return one element of the result, and its limits.

    `arguments` are one element of each operand followed by the limits of each, which is how `np.frompyfunc` calls it.
    """
    count = len(arguments) // 2
    elements, limits = arguments[:count], arguments[count:]
    calculation = Calculation(op, node.inputs[-1].dtype, node.dtype)
    result = calculation(*elements)
    return result, calculation.limits.union(*limits)
