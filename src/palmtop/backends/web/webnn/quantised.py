"""Keeps the layers of a quantised model exact, although WebNN multiplies them in float32."""

import numpy as np

from palmtop.graph import Node, constant, dims, ops
from palmtop.passes.fold import folded

_MAX_EXACT_SUM = 2**24  # float32 holds every integer up to this
_MAX_ACTIVATION = 255
_MAX_WEIGHT = 128


def split_inexact_layer(node: Node) -> Node | None:
    """A rewrite rule for a quantised layer whose sums could be rounded in float32.

    Its weights are split into high and low digits, `weight = high * base + low`. Each half is a layer with smaller
    sums, and the two are added in int32. If the weights cannot be split, the layer is computed wholly in int32.
    """
    if not isinstance(node.op, ops.WeightedLayer) or node.inputs[0].dtype.kind == "f":
        return None
    x, weight, bias = node.inputs
    if dims.at_most(dims.product(weight.shape[1:]) * _MAX_WEIGHT * _MAX_ACTIVATION, _MAX_EXACT_SUM):
        return None
    if not weight.is_constant:
        return node.op.decompose(*node.inputs)

    # Activations are never negative. So in whatever order a device adds, the sum is largest if it takes only the
    # positive weights of a row, or only the negative ones.
    rows = weight.load().reshape(dims.fixed(weight.shape[0]), -1)
    positive = np.maximum(rows, 0).sum(1, dtype=np.int64)
    negative = positive - rows.sum(1, dtype=np.int64)
    if np.maximum(positive, negative).max(initial=0) * _MAX_ACTIVATION <= _MAX_EXACT_SUM:
        return None
    bits = max(int(rows.max()), -int(rows.min())).bit_length()
    if bits == 1:
        return node.op.decompose(*node.inputs)
    base = 2 ** (bits // 2)
    high = folded(ops.div(weight, base))
    low = folded(ops.sub(weight, folded(ops.mul(high, base))))
    no_bias = constant(np.zeros(len(rows), bias.dtype))
    return ops.add(ops.mul(node.op(x, high, no_bias, name=node.name), base), node.op(x, low, bias, name=node.name))
