"""Detects int64 arithmetic that would wrap on a backend which computes it in 32 bits.

A range analysis proves most of it safe: positions, sizes and counts of booleans. For each node that is left, the
backend also estimates the result's magnitude in float32 as the model runs, and fails the run if that is too large.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from palmtop.graph import BOOL, FLOAT32, INT64, Dim, Graph, Node, constant, dims, ops
from palmtop.passes.legalize.scalars import truncating_div

MAX_ESTIMATE = 2**30
"""An estimate above this fails the run. It is half of what int32 holds, which leaves room for float32's rounding."""


class _Range(NamedTuple):
    min: float
    max: float


_INT32 = _Range(-(2**31), 2**31 - 1)
_AFTER_CHECK = _Range(-1.5 * MAX_ESTIMATE, 1.5 * MAX_ESTIMATE)
_UNBOUNDED = _Range(-math.inf, math.inf)


def may_overflow_int32(graph: Graph, max_size: float = math.inf) -> list[Node]:
    """Return the int64 nodes that could leave int32's range while no symbolic size is above `max_size`.

    The backend must refuse inputs and constants that do not fit int32, and check `overflows` for each of these nodes.
    """
    ranges: dict[Node, _Range] = {}
    at_risk = []
    for node in graph.nodes:
        if node.dtype != INT64:
            ranges[node] = _range_of_type(node)
            continue
        ranges[node] = found = _result_range(node, [ranges[x] for x in node.inputs], max_size)
        if node.inputs and (found.min < _INT32.min or found.max > _INT32.max):
            at_risk.append(node)
            ranges[node] = _clamped(found, _AFTER_CHECK)
    return at_risk


def overflows(node: Node) -> Node:
    """Return a boolean, with the node's rank and one element, that holds if any of its values may not fit int32."""
    return ops.less(MAX_ESTIMATE, _max_of_all(_estimate_magnitude(node)))


def _range_of_type(node: Node) -> _Range:
    if node.dtype == BOOL:
        return _Range(0, 1)
    return _Range(np.iinfo(node.dtype).min, np.iinfo(node.dtype).max) if node.dtype.kind in "iu" else _UNBOUNDED


def _result_range(node: Node, operands: list[_Range], max_size: float) -> _Range:
    def size_range(dim: Dim) -> _Range:
        return _clamped(_Range(*dims.bounds(dim, max_size)), _INT32)

    def sum_range(term: _Range, count: Dim) -> _Range:
        return _product(term, _Range(0, size_range(count).max))

    if node.is_constant:
        values = node.load()
        return _clamped(_Range(int(values.min()), int(values.max())), _INT32) if values.size else _Range(0, 0)
    x, y = (operands[0], operands[-1]) if operands else (_INT32, _INT32)
    match node.op:
        case ops.Size(dim):
            return size_range(dim)
        case ops.Iota(length):
            return _Range(0, size_range(length).max)
        case ops.add:
            return _Range(x.min + y.min, x.max + y.max)
        case ops.sub:
            return _Range(x.min - y.max, x.max - y.min)
        case ops.mul:
            return _product(x, y)
        case ops.neg:
            return _Range(-x.max, -x.min)
        case ops.absolute:
            return _Range(0, max(-x.min, x.max))
        case op if op in (ops.div, truncating_div):  # no quotient is further from zero than its dividend
            return _product(x, _Range(-1 if y.min < 0 else 0, 1))
        case ops.maximum:
            return _Range(max(x.min, y.min), max(x.max, y.max))
        case ops.minimum:
            return _Range(min(x.min, y.min), min(x.max, y.max))
        case ops.Reduce(ops.add, axes):
            return sum_range(x, dims.product(node.inputs[0].shape[axis] for axis in axes))
        case ops.Reduce(ops.mul):
            return _Range(-1, 1) if max(-x.min, x.max) <= 1 else _UNBOUNDED
        case ops.CumSum(axis):
            return sum_range(x, node.shape[axis])
        case ops.MatMul():
            return sum_range(_product(x, y), node.inputs[0].shape[-1])
        case ops.Where() | ops.Concat():
            choices = operands[1:] if node.op == ops.where else operands
            return _Range(min(choice.min for choice in choices), max(choice.max for choice in choices))
    return x  # an input, or an op that only casts, moves or picks the values of its first operand


def _product(x: _Range, y: _Range) -> _Range:
    corners = [a * b for a, b in product(x, y)]
    return _Range(min(corners), max(corners))


def _clamped(values: _Range, limits: _Range) -> _Range:
    return _Range(*(min(max(end, limits.min), limits.max) for end in values))


def _estimate_magnitude(node: Node) -> Node:
    """Return float32 values whose maximum is, to rounding, no less than the magnitude of any value of the node.

    Sums are taken over magnitudes, so that no cancellation can hide a rounding error.
    """
    floats = [ops.Cast(FLOAT32)(x) for x in node.inputs]
    first = ops.absolute(floats[0])
    match node.op:
        case ops.add | ops.sub | ops.mul:
            return ops.absolute(node.op(*floats))
        case ops.Reduce(ops.mul):
            return node.op(ops.maximum(first, 1))  # without zeros, since infinity times zero is NaN
        case ops.Reduce():
            return node.op(first)
        case ops.CumSum(axis):
            return ops.Reduce(ops.add, (axis,))(first)
        case ops.MatMul():
            row_sums = ops.Reduce(ops.add, (first.rank - 1,))(first)
            return ops.mul(_max_of_all(row_sums), _max_of_all(ops.absolute(floats[1])))
        case ops.Cast():  # NaN, and a float that int64 cannot hold either, may become any integer
            return ops.where(ops.less(first, 2.0**63), first, constant(0, FLOAT32))
    return first  # a negation, an absolute value or a quotient


def _max_of_all(x: Node) -> Node:
    return ops.Reduce(ops.maximum, tuple(range(x.rank)))(x) if x.rank else x
