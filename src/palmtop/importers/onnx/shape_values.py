"""Shape arithmetic, worked out at import.

The value of a small tensor is known if it follows from constants and the sizes of the inputs. It is then a plain
array or, if it involves symbols, an object array of dimensions, or of `Ratio`s for floats. Converters need not care:
they build ordinary nodes.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from palmtop.errors import InputError
from palmtop.graph import INT64, Array, Dim, DType, GraphError, Input, Node, Op, constant, dims, ops
from palmtop.graph.interpreter import evaluate_node

LARGEST = 64  # elements: more than any shape, list of axes or list of pads has
FINEST = 256  # denominator: float32 holds such fractions of sizes up to 65,536 exactly


class _UndecidedError(Exception):
    """The result depends on the sizes in a way that a dimension cannot express."""


@dataclass(frozen=True)
class Ratio:
    """A float that follows from the sizes, as in `ceil(height / 2)`."""

    numerator: Dim
    denominator: int = 1

    @staticmethod
    def of(number: "Ratio | float") -> "Ratio":
        return number if isinstance(number, Ratio) else Ratio(*float(number).as_integer_ratio())

    def __add__(self, other: "Ratio") -> "Ratio":
        common = math.lcm(self.denominator, other.denominator)
        return Ratio(sum(x.numerator * (common // x.denominator) for x in (self, other)), common)

    def __neg__(self) -> "Ratio":
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + -other

    def __mul__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        if not isinstance(other.numerator, int) or not other.numerator:
            raise _UndecidedError
        return self * Ratio(other.denominator if other.numerator > 0 else -other.denominator, abs(other.numerator))

    def floor(self) -> Dim:
        return self.numerator // self.denominator


class ShapeValues:
    def __init__(self) -> None:
        self._known: dict[Node, Array | None] = {}
        self._fixed: dict[Node, bool] = {}

    def is_fixed(self, node: Node) -> bool:
        """Whether a tensor of any size depends on constants alone."""
        if node not in self._fixed:
            self._fixed[node] = node.follows_from_operands and all(map(self.is_fixed, node.inputs))
        return self._fixed[node]

    def of(self, node: Node) -> Array | None:
        if node not in self._known:
            self._known[node] = self._work_out(node)
        return self._known[node]

    def settle(self, node: Node) -> Node:
        """`node`, or its value if that is known, so that no shape arithmetic is left for run time."""
        self.is_fixed(node)  # asked of each node in turn, it never recurses far
        if not node.inputs or (value := self.of(node)) is None or (value.dtype == object and node.dtype.kind == "f"):
            return node
        settled = tensor_of(value, node.dtype)
        self._known[settled] = value
        return settled

    def stand_in(self, node: Node, sizes: Mapping[str, Dim]) -> Node:
        """As much of `node` as shapes can depend on, once some symbols have turned out to be `sizes`."""
        if self.is_fixed(node):
            return node
        restate = functools.partial(dims.given, sizes=sizes)
        if node.dtype.kind == "i" and (value := self.of(node)) is not None:
            return tensor_of(np.asarray(np.frompyfunc(restate, 1, 1)(value), object), node.dtype)
        return Input(node.name, node.dtype, tuple(map(restate, node.shape)))()

    def _work_out(self, node: Node) -> Array | None:
        if not all(isinstance(dim, int) for dim in node.shape) or not dims.at_most(node.size, LARGEST):
            return None
        if isinstance(node.op, ops.Size):
            return _narrowed(np.array(node.op.dim, object), INT64)
        if not node.follows_from_operands:
            return None
        operands = [value for operand in node.inputs if (value := self.of(operand)) is not None]
        if len(operands) < len(node.inputs):
            return None
        try:
            if all(operand.dtype != object for operand in operands):
                return evaluate_node(node, {}, *operands).copy()
            return _narrowed(np.asarray(_symbolic(node, operands), object), node.dtype)
        except _UndecidedError:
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


def _narrowed(value: Array, dtype: DType) -> Array:
    return value if any(isinstance(dim, dims.Expr | Ratio) for dim in value.flat) else value.astype(dtype)


def _symbolic(node: Node, operands: list[Array]) -> Any:
    first = operands[0].astype(object)
    match node.op:
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Concat() | ops.Where():
            return node.op.evaluate({}, *(operand.astype(object) for operand in operands))
        case ops.Gather() if operands[1].dtype != object:
            return node.op.evaluate({}, first, operands[1])
        case ops.Pointwise() if node.inputs[0].dtype.kind == "f":
            return np.frompyfunc(functools.partial(_on_floats, node.op), len(operands), 1)(*operands)
        case ops.Cast(dtype) if dtype in (np.int32, np.int64):
            return first
        case ops.Cast(dtype) if dtype in (np.float32, np.float64):
            return np.frompyfunc(lambda dim: float(dim) if isinstance(dim, int) else Ratio(dim), 1, 1)(first)
        case ops.Reduce(combine, axes) if len(axes) == first.ndim and node.dtype.kind != "f":
            return np.full((1,) * first.ndim, functools.reduce(_ARITHMETIC[combine], first.flat), object)
        case op if op in _ARITHMETIC:
            return np.frompyfunc(_ARITHMETIC[op], len(operands), 1)(*(operand.astype(object) for operand in operands))
    raise _UndecidedError


def _on_floats(op: Op, *numbers: Ratio | float) -> Ratio | Dim | float:
    """Only where rounding cannot matter: on small binary fractions, and from one quotient to a whole number."""
    if not any(isinstance(number, Ratio) for number in numbers):
        return np.asarray(op.evaluate({}, *map(np.float32, numbers))).item()  # type: ignore[arg-type, no-any-return]
    if not all(isinstance(number, Ratio) or math.isfinite(number) for number in numbers):
        raise _UndecidedError
    first, *others = map(Ratio.of, numbers)
    match op:
        case ops.neg:
            return -first
        case ops.floor:
            return Ratio(first.floor())
        case ops.Cast(dtype) if dtype in (np.float32, np.float64):
            return first
        case ops.Cast(dtype) if dtype in (np.int32, np.int64):
            return _divide(first.numerator, first.denominator)
        case ops.add | ops.sub | ops.mul | ops.div if all(FINEST % x.denominator == 0 for x in (first, *others)):
            result: Ratio = (operator.truediv if op == ops.div else _ARITHMETIC[op])(first, *others)
            return result
    raise _UndecidedError


def _less_equal(left: Dim, right: Dim) -> bool:
    if not dims.at_most(left, right) and not dims.at_most(right + 1, left):
        raise _UndecidedError
    return dims.at_most(left, right)


def _equal(left: Dim, right: Dim) -> bool:
    if left != right and not dims.at_most(left + 1, right) and not dims.at_most(right + 1, left):
        raise _UndecidedError
    return left == right


def _divide(left: Dim, right: Dim) -> Dim:
    """Rounding toward zero is rounding down only if the division is exact or has no negative side."""
    if dims.at_most(left, 0) and dims.at_most(1, right):
        return -(-left // right)
    if right != 0 and ((dims.at_most(0, left) and dims.at_most(1, right)) or left // right * right == left):
        return left // right
    raise _UndecidedError


_ARITHMETIC: Mapping[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.div: _divide,
    ops.neg: operator.neg,
    ops.absolute: lambda dim: dims.maximum(dim, -dim),
    ops.minimum: dims.minimum,
    ops.maximum: dims.maximum,
    ops.equal: _equal,
    ops.less: lambda left, right: _less_equal(left + 1, right),
    ops.less_equal: _less_equal,
}
