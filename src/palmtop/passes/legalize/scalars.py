"""Rewrite rules for the arithmetic that engines leave undefined, or have no kernels for."""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Graph, Node, constant, ops, substitute
from palmtop.passes.matching import uniform

_RARE_INTEGERS = tuple(map(np.dtype, ("int8", "int16", "uint8", "uint16", "uint32")))

truncating_div = ops.Elementwise("truncating_div", 2, "iu", ops.div.function)
"""Integer division by a divisor that is neither 0 nor -1, either of which can make a processor trap."""


def widen_to_int64(node: Node) -> Node | None:
    """Compute in int64 what engines have few kernels for. Sums and products wrap there to the same low bits."""
    if not isinstance(node.op, ops.Elementwise | ops.Where | ops.Reduce | ops.CumSum | ops.MatMul):
        return None
    operand_type = node.inputs[-1].dtype
    widen = ops.Cast(INT64)
    if node.op == ops.where and operand_type in (*_RARE_INTEGERS, BOOL):
        condition, chosen, other = node.inputs
        wide = ops.where(condition, widen(chosen), widen(other))
    elif operand_type in _RARE_INTEGERS:
        wide = node.op(*map(widen, node.inputs))
    else:
        return None
    return wide if wide.dtype == node.dtype else ops.Cast(node.dtype)(wide)


def multiply_and_sum(product: Node) -> Node:
    """Rewrite a matrix product as a broadcast multiplication and a sum, for a type that has no kernel for one."""
    left, right = product.inputs
    rows = ops.Reshape((*left.shape, 1))(left)
    columns = ops.Reshape((*right.shape[:-2], 1, *right.shape[-2:]))(right)
    return ops.Reshape(product.shape)(ops.Reduce(ops.add, (product.rank - 1,))(ops.mul(rows, columns)))


def guard_division(node: Node) -> Node | None:
    """Keep 0 and -1 away from an integer division. For both of them, `x * y` is the quotient that `div` defines."""
    if node.op != ops.div or node.dtype.kind == "f":
        return None
    x, y = node.inputs
    if uniform(y) not in (None, 0, -1):
        return truncating_div(x, y)
    traps = ops.equal(y, 0) if node.dtype.kind == "u" else ops.bit_or(ops.equal(y, 0), ops.equal(y, -1))
    return ops.where(traps, ops.mul(x, y), truncating_div(x, ops.where(traps, constant(1, node.dtype), y)))


def emulate_rint_and_bools(node: Node) -> Node | None:
    """Rewrite rounding to even, the comparison of booleans and casts to bool with ops that every engine has."""
    if node.op == ops.rint:  # an engine's own `round` need not send halves to the even side
        below = ops.floor(node.inputs[0])
        fraction = ops.sub(node.inputs[0], below)
        is_odd = ops.less(ops.mul(ops.floor(ops.mul(below, 0.5)), 2), below)
        rounds_up = ops.bit_or(ops.less(0.5, fraction), ops.bit_and(ops.equal(fraction, 0.5), is_odd))
        return ops.add(below, ops.Cast(node.dtype)(rounds_up))
    if node.op == ops.equal and node.inputs[0].dtype == BOOL:
        return ops.bit_not(ops.bit_xor(*node.inputs))
    if isinstance(node.op, ops.Cast) and node.dtype == BOOL and node.inputs[0].dtype != BOOL:
        return ops.bit_not(ops.equal(node.inputs[0], 0))
    return None


def propagate_nan(graph: Graph) -> Graph:
    """Make each maximum or minimum along axes give NaN if it meets one. An engine's own may pass over a NaN."""

    def with_nan_search(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.Reduce) or node.op.combine not in (ops.maximum, ops.minimum):
            return None
        if node.dtype.kind != "f":
            return None
        x = new[node.inputs[0]]
        nan_count = ops.Reduce(ops.add, node.op.axes)(ops.Cast(FLOAT32)(ops.bit_not(ops.equal(x, x))))
        return ops.where(ops.Cast(BOOL)(nan_count), constant(np.nan, x.dtype), node.op(x, name=node.name))

    return substitute(graph, with_nan_search)
