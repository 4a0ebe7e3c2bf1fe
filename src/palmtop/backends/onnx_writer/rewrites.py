"""Rewrites the arithmetic that ONNX leaves undefined, or that its engines have no kernels for."""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import BOOL, FLOAT32, Node, constant, ops
from palmtop.passes.scalars import guard_division, widen

RULES = (widen, guard_division)


def keep_nan(node: Node, new: Mapping[Node, Node]) -> Node | None:
    """ONNX Runtime's ReduceMax and ReduceMin may pass over a NaN."""
    if not isinstance(node.op, ops.Reduce) or node.op.combine not in (ops.maximum, ops.minimum):
        return None
    if node.dtype.kind != "f":
        return None
    x = new[node.inputs[0]]
    nans = ops.Reduce(ops.add, node.op.axes)(ops.Cast(FLOAT32)(ops.bit_not(ops.equal(x, x))))
    return ops.where(ops.Cast(BOOL)(nans), constant(np.nan, x.dtype), node.op(x, name=node.name))
