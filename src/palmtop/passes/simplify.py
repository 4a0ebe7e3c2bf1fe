"""Local simplifications: removes ops that do nothing, shortens chains of views, and moves broadcasts later."""

import numpy as np

from palmtop.graph import BOOL, Dim, Node, Op, Shape, dims, ops
from palmtop.passes.matching import (
    as_added_zero,
    broadcast_to,
    either_order,
    matching_axes,
    reshaped,
    unbroadcast,
    uniform,
    with_rank,
)

MAX_CONCAT_PARTS = 64
"""`slice_from_concat` does not search a Concat with more operands, which bounds its cost for each slice."""
MAX_EXPONENT = 6
"""A higher power is not expanded into products, because each multiplication adds a rounding error."""


def drop_identity(node: Node) -> Node | None:
    """Remove a reshape, broadcast, slice, reduction, transpose, concatenation or cast that changes nothing."""
    match node.op:
        case ops.Reshape() | ops.Broadcast() | ops.Slice(start=0, step=1):
            does_nothing = node.inputs[0].shape == node.shape
        case ops.Reduce(_, axes):
            does_nothing = not axes
        case ops.Transpose(order):
            does_nothing = order == tuple(range(node.rank))
        case ops.Concat():
            does_nothing = len(node.inputs) == 1
        case ops.Cast(dtype):
            does_nothing = node.inputs[0].dtype == dtype
        case _:
            return None
    return node.inputs[0] if does_nothing else None


def drop_neutral_operand(node: Node) -> Node | None:
    """Replace `x * 1`, `x / 1`, `x & True` and the like by `x`."""
    right_neutral: dict[Op, int] = {ops.div: 1, ops.power: 1}
    neutral: dict[Op, int] = {ops.mul: 1, ops.bit_or: 0, ops.bit_and: 1 if node.dtype == BOOL else -1}
    if node.op in right_neutral and uniform(node.inputs[1]) == right_neutral[node.op]:
        return broadcast_to(node.inputs[0], node.shape)
    if node.op in neutral:
        for x, other in either_order(node, node.op):
            if uniform(other) == neutral[node.op]:
                return broadcast_to(x, node.shape)
    return None


def drop_added_zero(node: Node) -> Node | None:
    """Replace `x + 0` and `x - 0` by `x`. That can change the sign of a zero, so `protect_added_zeros` runs first."""
    operands = as_added_zero(node)
    return broadcast_to(operands[0], node.shape) if operands else None


def simplify_where(node: Node) -> Node | None:
    """Remove a `where` whose condition is constant, and swap the branches of one whose condition is negated."""
    if node.op != ops.where:
        return None
    condition, chosen, other = node.inputs
    if (holds := uniform(condition)) is not None:
        return broadcast_to(chosen if holds else other, node.shape)
    return ops.where(condition.inputs[0], other, chosen) if condition.op == ops.bit_not else None


def drop_widening_cast(node: Node) -> Node | None:
    """Of two casts in a row, remove the first if its type holds every value of its operand."""
    if not isinstance(node.op, ops.Cast) or not isinstance(node.inputs[0].op, ops.Cast):
        return None
    (wide,), (x,) = node.inputs, node.inputs[0].inputs
    return node.op(x) if x.dtype.kind in ("b", wide.dtype.kind) and np.can_cast(x.dtype, wide.dtype) else None


def expand_power(node: Node) -> Node | None:
    """Replace a power with a small constant exponent, in steps of 1/4, by products and square roots.

    They are faster than a general power, and are exact where the result is a whole number.
    """
    if node.op != ops.power:
        return None
    x, exponent = node.inputs[0], uniform(node.inputs[1])
    if not exponent or exponent * 4 % 1 != 0:
        return None
    if 0 < exponent <= MAX_EXPONENT:
        return broadcast_to(_power_by_products(x, exponent), node.shape)
    if -1 < exponent < 0:
        return broadcast_to(ops.div(1, _power_by_products(x, -exponent)), node.shape)
    if exponent in (-1, -2):
        return broadcast_to(_power_by_products(ops.div(1, x), -exponent), node.shape)
    return None


def _power_by_products(x: Node, exponent: float) -> Node:
    """Build `x ** exponent`, for an exponent that is a positive multiple of 1/4."""
    whole, fraction = divmod(exponent, 1)
    if fraction:
        # `pow` gives +0 at -0 and +inf at -inf, where a plain square root gives -0 and NaN.
        root = ops.where(ops.equal(x, -np.inf), ops.neg(x), ops.absolute(ops.sqrt(x)))
        part = {0.25: ops.sqrt(root), 0.5: root, 0.75: ops.mul(root, ops.sqrt(root))}[fraction]
        return ops.mul(_power_by_products(ops.absolute(x), whole), part) if whole else part
    if whole % 2:
        return x if whole == 1 else ops.mul(_power_by_products(x, whole - 1), x)
    half = _power_by_products(x, whole / 2)
    return ops.mul(half, half)


def join_repeated_movement(node: Node) -> Node | None:
    """Merge two reshapes, two broadcasts, two transposes, or two slices of the same axis, into one."""
    if len(node.inputs) != 1:
        return None
    (inner,) = node.inputs
    match node.op, inner.op:
        case ops.Reshape(), ops.Reshape():
            return reshaped(inner.inputs[0], node.shape)
        case ops.Broadcast(), ops.Broadcast():
            return broadcast_to(inner.inputs[0], node.shape)
        case ops.Transpose(second), ops.Transpose(first):
            joined = ops.Transpose(tuple(first[axis] for axis in second))(*inner.inputs)
            return drop_identity(joined) or joined
        case ops.Slice(axis, start, length, step), ops.Slice() as first if first.axis == axis:
            return ops.Slice(axis, first.start + start * first.step, length, step * first.step)(*inner.inputs)
    return None


def transpose_without_merging(node: Node) -> Node | None:
    """Replace "merge axes, transpose, split them again" by one transpose. Exporters write attention's keys that way."""
    if not isinstance(node.op, ops.Reshape):
        return None
    (transposed,) = node.inputs
    if not isinstance(transposed.op, ops.Transpose) or not isinstance(transposed.inputs[0].op, ops.Reshape):
        return None
    (merged,) = transposed.inputs
    (x,) = merged.inputs
    groups = _merged_axes(x.shape, merged.shape)
    if groups is None:
        return None
    order = tuple(axis for merged_axis in transposed.op.order for axis in groups[merged_axis])
    return reshaped(ops.Transpose(order)(x), node.shape)


def _merged_axes(old: Shape, new: Shape) -> list[range] | None:
    """The old axes that make up each new one, if the reshape does nothing but merge neighbours."""
    groups = []
    start = 0
    for dim in new:
        ends = [end for end in range(start, len(old) + 1) if dims.product(old[start:end]) == dim]
        if not ends:
            return None
        groups.append(range(start, ends[-1]))
        start = ends[-1]
    return groups if start == len(old) else None


def slice_from_concat(node: Node) -> Node | None:
    """Replace a slice that lies within one operand of a Concat by a slice of that operand."""
    if not isinstance(node.op, ops.Slice) or node.op.step != 1 or node.inputs[0].op != ops.Concat(node.op.axis):
        return None
    if len(node.inputs[0].inputs) > MAX_CONCAT_PARTS:
        return None
    axis, length = node.op.axis, node.op.length
    start: Dim = node.op.start
    for part in node.inputs[0].inputs:
        if dims.at_most(0, start) and dims.at_most(start + length, part.shape[axis]):
            return ops.Slice(axis, start, length)(part)
        start -= part.shape[axis]
    return None


def broadcast_after_pointwise(node: Node) -> Node | None:
    """Move a Broadcast from the operands of a pointwise op to its result.

    Pointwise ops broadcast by themselves, so a mask need not be expanded before it is inverted, cast or added.
    """
    if not isinstance(node.op, ops.Pointwise) or not any(isinstance(x.op, ops.Broadcast) for x in node.inputs):
        return None
    return broadcast_to(node.op(*map(unbroadcast, node.inputs), name=node.name), node.shape)


def broadcast_after_movement(node: Node) -> Node | None:
    """Move a Broadcast past a transpose, a slice of a repeated axis, or a reshape that only adds or drops axes of 1."""
    if len(node.inputs) != 1 or not isinstance(node.inputs[0].op, ops.Broadcast):
        return None
    (wide,) = node.inputs
    narrow = with_rank(wide.inputs[0], wide.rank)
    match node.op:
        case ops.Transpose():
            return broadcast_to(node.op(narrow), node.shape)
        case ops.Slice(axis) if narrow.shape[axis] == 1:
            return broadcast_to(narrow, node.shape)
        case ops.Reshape(shape):
            sources = matching_axes(wide.shape, shape)
            if sources is None:
                return None
            kept = tuple(narrow.shape[sources[axis]] if axis in sources else 1 for axis in range(node.rank))
            return broadcast_to(reshaped(narrow, kept), shape)
    return None


RULES = (
    drop_identity,
    drop_neutral_operand,
    drop_added_zero,
    simplify_where,
    drop_widening_cast,
    expand_power,
    join_repeated_movement,
    transpose_without_merging,
    slice_from_concat,
    broadcast_after_pointwise,
    broadcast_after_movement,
)
