"""Generated code for each pointwise op."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels import vector_math
from palmtop.backends.cpu.lang import FLOAT32, Value, const, dialect, larger, select, smaller, unary
from palmtop.graph import Op, ops


def _divide(x: Value, y: Value) -> Value:
    """An integer quotient is rounded toward zero, and is zero if the divisor is."""
    if x.dtype.kind == "f":
        return x / y
    by_minus_one = y.equals(-1) & (y < 0)  # in an unsigned type, -1 wraps to the largest value, which must not match
    by_zero = y.equals(0)
    negated = -x
    # Dividing by zero, or the lowest integer by -1, would trap. Those lanes divide by 1, and their result is replaced.
    safe_divisor = select(y.equals(0) | by_minus_one, 1, y)
    quotient = select(by_minus_one, negated, x // safe_divisor)
    return select(by_zero, 0, quotient)


def _keeping_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Makes `larger` or `smaller` return NaN if either operand is NaN, and not only the first."""

    def keeping(x: Value, y: Value) -> Value:
        if dialect().has_nan_keeping_maximum and x.dtype == FLOAT32:
            return choose(x, y)
        y_is_number = y.equals(y)  # only a NaN differs from itself
        return select(y_is_number, choose(x, y), y)

    return keeping


ON_ANY_TYPE: Mapping[Op, Callable[..., Value]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.div: _divide,
    ops.maximum: _keeping_nan(larger),
    ops.minimum: _keeping_nan(smaller),
    ops.neg: operator.neg,
    ops.absolute: abs,
    ops.floor: partial(unary, "floor"),
    ops.rint: partial(unary, "roundeven"),
    ops.sqrt: partial(unary, "sqrt"),
    ops.equal: Value.equals,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.bit_and: operator.and_,
    ops.bit_or: operator.or_,
    ops.bit_xor: operator.xor,
    ops.bit_not: operator.invert,
    ops.where: select,
}
"""The ops that take any type. Each function is called with the op's operands, and returns its result.

An entry here or in `ON_FLOAT32` also puts the op in the CPU's kernel table, in `cpu/support.py`.
"""
ON_FLOAT32: Mapping[Op, Callable[..., Value]] = {
    ops.power: vector_math.power,
    ops.exp: vector_math.exp,
    ops.log: vector_math.log,
    ops.tanh: vector_math.tanh,
    ops.erf: vector_math.erf,
    ops.sin: vector_math.sin,
    ops.cos: partial(vector_math.sin, phase=0.5),  # the phase is in half turns, so this is sin(x + pi / 2)
}
"""The ops that take only float32. Each function is called with the op's operands and then the `Isa`."""


def compute(formula: ops.Formula, inputs: Sequence[Value], isa: Isa, tolerance: float = vector_math.FINE) -> Value:
    """Evaluates a fused formula on one vector of each input.

    `tolerance` is the error that GELU's polynomial may have.
    """

    def term_value(term: ops.Term, operands: list[Value]) -> Value:
        match term.op:
            case ops.Literal() as literal:
                return const(literal.value, term.dtype, isa.lanes)
            case ops.Cast(dtype):
                return operands[0].to(dtype)
            case ops.Gelu() as op:
                return vector_math.gelu(op, operands[0], isa, tolerance)
        return ON_ANY_TYPE[term.op](*operands) if term.op in ON_ANY_TYPE else ON_FLOAT32[term.op](*operands, isa)

    return formula.apply(inputs, term_value)
