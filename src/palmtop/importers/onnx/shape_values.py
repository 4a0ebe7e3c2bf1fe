"""Shape arithmetic, worked out at import.

The value of a small tensor is known if it follows from constants and the sizes of the inputs. It is then a plain
array or, if it involves symbols, an object array of dimensions, or of `Ratio`s for floats. Converters need not care:
they build ordinary nodes.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from palmtop.errors import InputError, UnsupportedError
from palmtop.graph import INT64, Array, Dim, DType, GraphError, Input, Node, Op, constant, dims, ops
from palmtop.graph.interpreter import evaluate_node
from palmtop.graph.node import require_equal
from palmtop.importers.onnx.size_arithmetic import Calculation, Limits, Ratio, UndecidedError

LARGEST = 64  # elements: more than any shape, list of axes or list of pads has
USUAL_SIZE = 1024


class _Known(NamedTuple):
    value: Array
    limits: Array  # the `Limits` of each element

    @staticmethod
    def always(value: Array) -> "_Known":
        return _Known(value, np.full(value.shape, frozenset(), object))

    @property
    def all_limits(self) -> Limits:
        return frozenset().union(*self.limits.flat)


class ShapeValues:
    def __init__(self) -> None:
        self._known: dict[Node, _Known | None] = {}
        self._fixed: dict[Node, bool] = {}

    def is_fixed(self, node: Node) -> bool:
        """Whether a tensor of any size depends on constants alone."""
        if node not in self._fixed:
            self._fixed[node] = node.is_foldable and all(map(self.is_fixed, node.inputs))
        return self._fixed[node]

    def of(self, node: Node) -> Array | None:
        """If the value holds only up to some size, as one that passed through floats does, the importer learns so."""
        if (known := self._look_up(node)) is None:
            return None
        for symbol, limit in sorted(known.all_limits, key=lambda pair: (pair[1], pair[0].name)):
            size = dims.symbol(symbol.name, symbol.min, symbol.max)
            require_equal(dims.minimum(size, limit), size)
        return known.value

    def equate(self, node: Node, meaning: Node) -> None:
        """`node` has the value of `meaning`, which is easier to reason about."""
        self._known[node] = self._look_up(meaning)

    def settle(self, node: Node) -> Node:
        """`node`, or its value if that is simple and holds at every size, which leaves less to run."""
        self.is_fixed(node)  # asked of each node in turn, it never recurses far
        if not node.inputs or (known := self._look_up(node)) is None or known.all_limits:
            return node
        if known.value.dtype == object and not (
            node.dtype.kind == "i" and all(map(_suits_any_engine, known.value.flat))
        ):
            return node
        settled = tensor_of(known.value, node.dtype)
        self._known[settled] = known
        return settled

    def stand_in(self, node: Node, sizes: Mapping[str, Dim]) -> Node:
        """As much of `node` as shapes can depend on, once some symbols have turned out to be `sizes`."""
        if self.is_fixed(node):
            return node
        restate = functools.partial(dims.substitute, sizes=sizes)
        if node.dtype.kind == "i" and (known := self._look_up(node)) is not None:
            return tensor_of(np.asarray(np.frompyfunc(restate, 1, 1)(known.value), object), node.dtype)
        return Input(node.name, node.dtype, tuple(map(restate, node.shape)))()

    def _look_up(self, node: Node) -> _Known | None:
        if node not in self._known:
            self._known[node] = self._work_out(node)
        return self._known[node]

    def _work_out(self, node: Node) -> _Known | None:
        if not all(isinstance(dim, int) for dim in node.shape) or not dims.at_most(node.size, LARGEST):
            return None
        if isinstance(node.op, ops.Size):
            return _Known.always(_narrowed(np.array(node.op.dim, object), INT64))
        if not node.is_foldable:
            return None
        operands = [known for operand in node.inputs if (known := self._look_up(operand)) is not None]
        if len(operands) < len(node.inputs):
            return None
        try:
            if all(x.value.dtype != object and not x.all_limits for x in operands):
                return _Known.always(evaluate_node(node, {}, *(x.value for x in operands)).copy())
            value, limits = (np.asarray(part, object) for part in _symbolic(node, operands))
            return _Known(_narrowed(value, node.dtype), limits)
        except (UndecidedError, UnsupportedError):  # The second is for an expression that has grown too long.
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


def _suits_any_engine(dim: Dim) -> bool:
    """Some work out sizes in 32 bits, or stop at a division by zero. They compute the others as tensors."""
    calls = [atom for atom in dims.atoms_in(dim) if isinstance(atom, dims.Call)]
    if any(call.function in ("floordiv", "mod") and not dims.at_most(1, call.right) for call in calls):
        return False
    steps = [dim, *(side for call in calls for side in (call.left, call.right))]
    return all(abs(end) < 2**31 for step in steps for end in dims.bounds(step, USUAL_SIZE))


def _narrowed(value: Array, dtype: DType) -> Array:
    return value if any(isinstance(dim, dims.Expr | Ratio) for dim in value.flat) else value.astype(dtype)


def _symbolic(node: Node, operands: Sequence[_Known]) -> tuple[Any, Any]:
    """The node's elements and their limits."""
    values, limits = [x.value.astype(object) for x in operands], [x.limits for x in operands]
    match node.op:
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Concat():
            return node.op.evaluate({}, *values), node.op.evaluate({}, *limits)
        case ops.Gather() if (indices := operands[1]).value.dtype != object and not indices.all_limits:
            return node.op.evaluate({}, values[0], indices.value), node.op.evaluate({}, limits[0], indices.value)
        case ops.Pointwise():
            calculate = functools.partial(_calculated, node.op, node)
            return np.frompyfunc(calculate, 2 * len(operands), 2)(*values, *limits)  # type: ignore[no-any-return]
        case ops.Reduce(combine) if node.size == 1 and values[0].size and node.dtype.kind != "f":
            total, total_limits = values[0].flat[0], operands[0].all_limits
            for element in values[0].flat[1:]:
                total, total_limits = _calculated(combine, node, total, element, total_limits, frozenset())
            return np.full(values[0].ndim * (1,), total, object), np.full(values[0].ndim * (1,), total_limits, object)
    raise UndecidedError


def _calculated(op: Op, node: Node, *arguments: Any) -> tuple[Any, Limits]:
    """`arguments` are one element of each operand, and then the limits of each."""
    count, calculation = len(arguments) // 2, Calculation(op, node.inputs[-1].dtype, node.dtype)
    return calculation(*arguments[:count]), calculation.limits.union(*arguments[count:])
