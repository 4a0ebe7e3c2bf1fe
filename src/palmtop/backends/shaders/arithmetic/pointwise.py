"""Shader code for each pointwise op."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from palmtop.backends.shaders.arithmetic import floats, functions
from palmtop.backends.shaders.arithmetic.power import power
from palmtop.backends.shaders.arithmetic.types import Number, cast, choose, literal, wrapped
from palmtop.backends.shaders.arithmetic.word_pair import WordPair
from palmtop.backends.shaders.lang import F32, I32, U32, Value, call, select
from palmtop.graph import DType, Op, ops

sigmoid = ops.Elementwise("sigmoid", 1, "f", lambda x: 1 / (1 + np.exp(-x)))
"""Shaders keep sigmoid as one op, because the exponential in its usual decomposition overflows for very negative x."""

_COMPARISONS: Mapping[Op, Callable[[Any, Any], Value]] = {
    ops.equal: lambda x, y: x.equals(y),
    ops.less: operator.lt,
    ops.less_equal: operator.le,
}
_FLOAT_COMPARISONS: Mapping[Op, Callable[[Any, Any], Value]] = {
    ops.equal: floats.equal,
    ops.less: floats.less,
    ops.less_equal: floats.less_equal,
}
_WRAPPING: Mapping[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.neg: operator.neg,
    ops.bit_and: operator.and_,
    ops.bit_or: operator.or_,
    ops.bit_xor: operator.xor,
    ops.bit_not: operator.invert,
}
_ON_FLOATS: Mapping[Op, Callable[..., Value]] = {
    **_WRAPPING,
    **{op: partial(call, op.name) for op in (ops.floor, ops.rint)},
    ops.sqrt: floats.sqrt,
    ops.div: floats.divide,
    ops.absolute: abs,
    ops.maximum: floats.maximum,
    ops.minimum: floats.minimum,
    ops.power: power,
    ops.exp: functions.exp_of_any,
    sigmoid: functions.sigmoid,
    ops.log: functions.log,
    ops.tanh: functions.tanh,
    ops.erf: functions.erf,
    ops.sin: functions.sin,
    ops.cos: partial(functions.sin, quarter_turns=1),
}
POINTWISE_OPS: Sequence[Op | type[Op]] = (
    *_ON_FLOATS, *_COMPARISONS, ops.Formula, ops.Literal, ops.Cast, ops.Where, ops.Gelu,
)  # fmt: skip
"""The ops, and the classes of ops, that this module can write code for."""


def compute(formula: ops.Formula, inputs: Sequence[Number]) -> Number:
    """Evaluates a fused formula on one value of each input."""
    return formula.apply(inputs, lambda term, operands: apply(term.op, term.dtype, *operands))


def apply(op: Op, dtype: DType, *operands: Any) -> Number:
    """Applies one op to the operands. `dtype` is the type of the result."""
    match op:
        case ops.Literal():
            return literal(op.value, dtype)
        case ops.Cast():
            return cast(operands[0], dtype)
        case ops.Where():
            return choose(operands[0] > 0, *operands[1:])
        case ops.Gelu():
            return functions.gelu(op, operands[0])
    if op in _COMPARISONS:
        compare = _FLOAT_COMPARISONS[op] if operands[0].dtype == F32 else _COMPARISONS[op]
        return select(compare(*operands), 1, 0, U32)
    if dtype == F32:
        return _ON_FLOATS[op](*operands)
    x, y = operands[0], operands[-1]
    if op == ops.maximum:
        return choose(x < y, y, x)
    if op == ops.minimum:
        return choose(x < y, x, y)
    if isinstance(x, WordPair):
        if op == ops.div:
            return x.divided(y)
        return abs(x) if op == ops.absolute else _WRAPPING[op](*operands)
    if op == ops.absolute:
        return wrapped(_magnitude(x), dtype)
    if op == ops.div:
        quotient = select(y.equals(0), 0, _magnitude(x) // select(y.equals(0), 1, _magnitude(y)))
        return wrapped(select((x ^ y) < 0, -quotient, quotient) if x.dtype == I32 else quotient, dtype)
    # The arithmetic is unsigned, because signed overflow is undefined in OpenCL C.
    return wrapped(_WRAPPING[op](*(operand.bits(U32) for operand in operands)), dtype)


def _magnitude(x: Value) -> Value:
    return select(x < 0, -x.bits(U32), x.bits(U32)) if x.dtype == I32 else x
