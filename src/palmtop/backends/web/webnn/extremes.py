"""Keeps functions right for NaN, infinity and the largest floats, where WebNN leaves their accuracy open.

Chromium's lose a NaN, and its `exp`, `log` and `sqrt` go wrong within a factor of two of the largest float.
"""

import math
from collections.abc import Mapping

from palmtop.graph import FLOAT32, Graph, Node, constant, ops, substitute

_LARGE = 2.0**64
_SHRINK = 2.0**-32  # a power of four, so that multiplying by it or by its root is exact


def guard_extremes(graph: Graph) -> Graph:
    """Wrap each such function in a few `where`s. Run it after `recognise_idioms`, since activations need none."""
    return substitute(graph, _guarded)


def _guarded(node: Node, new: Mapping[Node, Node]) -> Node | None:
    if node.dtype != FLOAT32 or not isinstance(node.op, ops.Elementwise):
        return None
    x, *others = (new[operand] for operand in node.inputs)
    match node.op:
        case ops.maximum | ops.minimum:
            return _unless_nan(x, _unless_nan(others[0], node.op(x, *others, name=node.name)))
        case ops.exp:  # exp(x) is exp(x - 1) * e
            is_large = ops.less(64, x)
            lowered = ops.exp(ops.sub(x, _either(is_large, 1, 0)), name=node.name)
            return _unless_nan(x, ops.mul(lowered, _either(is_large, math.e, 1)))
        case ops.log | ops.sqrt:  # a large operand is scaled down, and the result corrected
            is_large = ops.less(_LARGE, x)
            shrunk = node.op(ops.mul(x, _either(is_large, _SHRINK, 1)), name=node.name)
            if node.op == ops.log:
                result = ops.sub(shrunk, _either(is_large, math.log(_SHRINK), 0))
            else:
                result = ops.mul(shrunk, _either(is_large, _SHRINK**-0.5, 1))
            return ops.where(ops.less(x, math.inf), result, x)
    return None


def _unless_nan(x: Node, result: Node) -> Node:
    return ops.where(ops.equal(x, x), result, x)


def _either(condition: Node, chosen: float, other: float) -> Node:
    return ops.where(condition, constant(chosen, FLOAT32), constant(other, FLOAT32))
