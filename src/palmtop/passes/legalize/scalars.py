"""Spells the arithmetic that other engines leave undefined, or have no kernels for, with what they all have."""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Node, constant, ops
from palmtop.passes.matching import uniform

_NARROW = tuple(map(np.dtype, ("i1", "i2", "u1", "u2", "u4")))


def widen(node: Node) -> Node | None:
    """Sums and products wrap in int64 to the same low bits."""
    if not isinstance(node.op, ops.Elementwise | ops.Where | ops.Reduce | ops.CumSum | ops.MatMul):
        return None
    narrow = node.inputs[-1].dtype
    if narrow not in _NARROW and (narrow.kind != "b" or node.op != ops.where):
        return None
    is_condition = [node.op == ops.where, *[False] * (len(node.inputs) - 1)]
    wide = node.op(*(x if kept else ops.Cast(INT64)(x) for x, kept in zip(node.inputs, is_condition, strict=True)))
    return wide if wide.dtype == node.dtype else ops.Cast(node.dtype)(wide)


def multiply_and_sum(product: Node) -> Node:
    """A matrix product, in a type that has no kernel for one."""
    left, right = product.inputs
    rows = ops.Reshape((*left.shape, 1))(left)
    columns = ops.Reshape((*right.shape[:-2], 1, *right.shape[-2:]))(right)
    return ops.Reshape(product.shape)(ops.Reduce(ops.add, (product.rank - 1,))(ops.mul(rows, columns)))


truncating_div = ops.Elementwise("truncating_div", 2, "iu", ops.div.function)
"""Its divisor is neither 0 nor -1, which make a processor trap."""


def guard_division(node: Node) -> Node | None:
    if node.op != ops.div or node.dtype.kind == "f":
        return None
    x, y = node.inputs
    if uniform(y) not in (None, 0, -1):
        return truncating_div(x, y)
    traps = ops.equal(y, 0) if node.dtype.kind == "u" else ops.bit_or(ops.equal(y, 0), ops.equal(y, -1))
    return ops.where(traps, ops.mul(x, y), truncating_div(x, ops.where(traps, constant(1, node.dtype), y)))


def spell_scalars(node: Node) -> Node | None:
    """Rounding, and truth values that are compared or cast to."""
    if node.op == ops.rint:  # an engine's own `round` need not send halves to the even side
        below = ops.floor(node.inputs[0])
        rest, is_odd = ops.sub(node.inputs[0], below), ops.less(ops.mul(ops.floor(ops.mul(below, 0.5)), 2), below)
        up = ops.bit_or(ops.less(0.5, rest), ops.bit_and(ops.equal(rest, 0.5), is_odd))
        return ops.add(below, ops.Cast(node.dtype)(up))
    if node.op == ops.equal and node.inputs[0].dtype == BOOL:
        return ops.bit_not(ops.bit_xor(*node.inputs))
    if isinstance(node.op, ops.Cast) and node.dtype == BOOL and node.inputs[0].dtype != BOOL:
        return ops.bit_not(ops.equal(node.inputs[0], 0))
    return None


def keep_nan(node: Node, new: Mapping[Node, Node]) -> Node | None:
    """For `substitute`. An engine's largest or smallest along an axis may pass over a NaN."""
    if not isinstance(node.op, ops.Reduce) or node.op.combine not in (ops.maximum, ops.minimum):
        return None
    if node.dtype.kind != "f":
        return None
    x = new[node.inputs[0]]
    nans = ops.Reduce(ops.add, node.op.axes)(ops.Cast(FLOAT32)(ops.bit_not(ops.equal(x, x))))
    return ops.where(ops.Cast(BOOL)(nans), constant(np.nan, x.dtype), node.op(x, name=node.name))
