"""Ops that compute each element from the same element of their broadcast operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from palmtop.graph.dims import Dim, Shape, Sizes
from palmtop.graph.node import BOOL, Array, DType, Node, Op, broadcast_shapes, constant, require

T = TypeVar("T")


class Pointwise(Op):
    def cost(self, node: Node) -> Dim:
        return node.size


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """A scalar function of operands of one type.

    `dtype_kinds` lists the NumPy kinds that it accepts: b(ool), i(nt), u(nsigned) and f(loat).
    `function` computes it on arrays.
    """

    name: str
    arity: int
    dtype_kinds: str
    function: Callable[..., Any] = field(compare=False, repr=False)
    returns_bool: bool = False

    def __call__(self, *inputs: Node | float, name: str = "") -> Node:
        """Make a node. An operand that is a Python number becomes a constant of the other operands' type."""
        dtype = next(operand.dtype for operand in inputs if isinstance(operand, Node))
        return super().__call__(*(x if isinstance(x, Node) else constant(x, dtype) for x in inputs), name=name)

    @property
    def kind(self) -> str:
        return self.name

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        dtype = inputs[0].dtype
        require(len(inputs) == self.arity, f"{self.name} takes {self.arity} operands, not {len(inputs)}")
        require(all(x.dtype == dtype for x in inputs), f"{self.name} has operands of different types")
        require(dtype.kind in self.dtype_kinds, self.name + " does not take {}", dtype)
        return BOOL if self.returns_bool else dtype, broadcast_shapes(*(x.shape for x in inputs))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return self.function(*inputs)


def _divide(x: Array, y: Array) -> Any:
    """Divide. An integer quotient is rounded toward zero, and is zero if the divisor is."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


_erf = np.vectorize(math.erf, otypes=[np.float64])

add = Elementwise("add", 2, "iuf", np.add)
sub = Elementwise("sub", 2, "iuf", np.subtract)
mul = Elementwise("mul", 2, "iuf", np.multiply)
div = Elementwise("div", 2, "iuf", _divide)
maximum = Elementwise("maximum", 2, "iuf", np.maximum)
minimum = Elementwise("minimum", 2, "iuf", np.minimum)
power = Elementwise("power", 2, "f", np.power)
neg = Elementwise("neg", 1, "if", np.negative)
absolute = Elementwise("absolute", 1, "iuf", np.abs)
floor = Elementwise("floor", 1, "f", np.floor)
rint = Elementwise("rint", 1, "f", np.rint)
sqrt = Elementwise("sqrt", 1, "f", np.sqrt)
exp = Elementwise("exp", 1, "f", np.exp)
log = Elementwise("log", 1, "f", np.log)
tanh = Elementwise("tanh", 1, "f", np.tanh)
sin = Elementwise("sin", 1, "f", np.sin)
cos = Elementwise("cos", 1, "f", np.cos)
erf = Elementwise("erf", 1, "f", _erf)
equal = Elementwise("equal", 2, "biuf", np.equal, returns_bool=True)
less = Elementwise("less", 2, "iuf", np.less, returns_bool=True)
less_equal = Elementwise("less_equal", 2, "iuf", np.less_equal, returns_bool=True)
bit_and = Elementwise("bit_and", 2, "biu", np.bitwise_and)
bit_or = Elementwise("bit_or", 2, "biu", np.bitwise_or)
bit_xor = Elementwise("bit_xor", 2, "biu", np.bitwise_xor)
bit_not = Elementwise("bit_not", 1, "biu", np.invert)


@dataclass(frozen=True)
class Where(Pointwise):
    """Selects elementwise. The operands are a condition, the value where it is true, and the value elsewhere."""

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        condition, chosen, other = inputs
        require(condition.dtype == BOOL, "a condition must be bool, not {}", condition.dtype)
        require(chosen.dtype == other.dtype, "cannot choose between {} and {}", chosen.dtype, other.dtype)
        return chosen.dtype, broadcast_shapes(*(x.shape for x in inputs))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return np.where(inputs[0], inputs[1], inputs[2])


where = Where()


@dataclass(frozen=True)
class Cast(Pointwise):
    """Converts to `dtype`. A float is truncated toward zero, and one that does not fit gives an unspecified integer."""

    dtype: DType

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return self.dtype, inputs[0].shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return inputs[0].astype(self.dtype)


@dataclass(frozen=True)
class Gelu(Pointwise):
    """x times the normal distribution function of x, or times its usual approximation by tanh."""

    approximate: bool = False

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        require(inputs[0].dtype.kind == "f", f"GELU does not take {inputs[0].dtype}")
        return inputs[0].dtype, inputs[0].shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        x = inputs[0].astype(np.float64)
        odd = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if self.approximate else _erf(x / math.sqrt(2))
        return x / 2 * (1 + odd)

    def decompose(self, *inputs: Node) -> Node:
        (x,) = inputs
        if self.approximate:
            odd = tanh(mul(add(x, mul(mul(mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi)))
        else:
            odd = erf(mul(x, math.sqrt(0.5)))
        return mul(mul(x, 0.5), add(odd, 1))


@dataclass(frozen=True)
class Literal(Pointwise):
    """A scalar inside a `Formula`. It is kept as bytes so that NaN equals itself and -0 differs from 0."""

    dtype: DType
    data: bytes

    @property
    def value(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(())

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return self.dtype, ()

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return self.value

    def decompose(self, *inputs: Node) -> Node:
        return constant(self.value)


@dataclass(frozen=True)
class Term:
    """One step of a `Formula`. `operands` are indices into the formula's inputs followed by its earlier terms."""

    op: Pointwise
    operands: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Formula(Pointwise):
    """Pointwise ops fused into one pass over memory. The result is the last term, or the first input if it has none."""

    terms: tuple[Term, ...] = ()

    def apply(self, inputs: Sequence[T], compute: Callable[[Term, list[T]], T]) -> T:
        """Compute the terms in order with `compute`. The values may be arrays, nodes or a code generator's values."""
        values = list(inputs)
        for term in self.terms:
            values.append(compute(term, [values[number] for number in term.operands]))
        return values[-1 if self.terms else 0]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return (self.terms[-1] if self.terms else inputs[0]).dtype, broadcast_shapes(*(x.shape for x in inputs))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return self.apply(inputs, lambda term, operands: np.asarray(term.op.evaluate(sizes, *operands), term.dtype))

    def cost(self, node: Node) -> Dim:
        return node.size * sum(bool(term.operands) for term in self.terms)

    def decompose(self, *inputs: Node) -> Node:
        return self.apply(inputs, lambda term, operands: term.op(*operands))
