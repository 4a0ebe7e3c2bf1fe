"""Chooses what is computed in fp16. Products are, and whatever follows them until a value could leave its range."""

import numpy as np

from palmtop.graph import Array, Graph, Node, constant, ops
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.planar import Planar

HALF_MASK = 3e4
"""Hides a token as surely as the lowest float32, and stays finite in fp16 when a score is added."""

_MOST, _LEAST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_PRODUCTS = (ops.WeightedLayer, ops.MatMul)
_MOVEMENT = (*ops.VIEWS, ops.Gather, ops.Concat)
_NEVER = (ops.LayerNorm, ops.Reduce, ops.CumSum, ops.Cast)
_GROWS = (ops.exp, ops.power, ops.div)


def choose_halves(graph: Graph) -> tuple[set[Node], set[Node]]:
    """The nodes that compute in fp16, and those whose result is kept in it."""
    computed: set[Node] = set()
    kept: set[Node] = set()
    for node in graph.nodes:
        if node.dtype.kind != "f" or not node.inputs:
            continue
        if _computes_in_half(node, kept):
            computed.add(node)
        is_bounded = isinstance(node.op, idioms.Clip) and max(-node.op.low, node.op.high) <= _MOST
        if node in computed or is_bounded or isinstance(node.op, ops.LayerNorm):
            kept.add(node)
    return computed, kept


def _computes_in_half(node: Node, kept: set[Node]) -> bool:
    floats = [x for x in node.inputs if x.dtype.kind == "f"]
    is_square = node.op == ops.mul and node.inputs[0] is node.inputs[1]
    if isinstance(node.op, _NEVER) or node.op in _GROWS or is_square:
        return False
    sizes = [_largest(x) for x in floats if x.is_constant]
    if not all(size <= _MOST for size in sizes):  # a mask's lowest value would become infinite
        return False
    if isinstance(node.op, _PRODUCTS) or (isinstance(node.op, Planar) and isinstance(node.op.inner, ops.Conv)):
        return True
    if any(0 < size < _LEAST for size in sizes):  # and an epsilon would vanish
        return False
    varying = [x for x in floats if not x.is_constant]
    return all(x in kept for x in varying) if varying else isinstance(node.op, _MOVEMENT)


def _largest(constant: Node) -> float:
    values = constant.load()
    return float(max(values.max(), -values.min()))


def spell_attention(node: Node, *, in_half: bool) -> Node:
    """The query is scaled first, so that its product with the key stays inside fp16."""
    assert isinstance(node.op, ops.Attention)
    query, key, value, *masks = node.inputs
    scores = ops.matmul(ops.mul(query, node.op.scale), ops.Transpose((0, 1, 3, 2))(key), name=node.name)
    # A mask that is left whole keeps the softmax in fp32, where it can give NaN as it must.
    is_limited = in_half and not node.op.zero_nan
    for mask, fill in node.op.with_fills(masks):
        if fill is None:
            scores = ops.add(scores, idioms.Clip(-HALF_MASK, HALF_MASK)(mask) if is_limited else mask)
        else:
            limited = np.clip(fill, -HALF_MASK, HALF_MASK) if is_limited else fill
            scores = ops.where(mask, scores, constant(limited, scores.dtype))
    weights = ops.Softmax(3)(scores)
    result = ops.matmul(ops.nan_to_zero(weights) if node.op.zero_nan else weights, value)
    return node.op.zero_where_fully_masked(result, masks) if node.op.zero_masked_rows else result


def round_rows(rows: Array, most: int) -> tuple[Array, Array]:
    """Whole steps up to `most` either way, and each row's step in fp16."""
    scales = np.maximum(np.abs(rows).max(1, keepdims=True) / most, np.finfo(np.float16).tiny).astype(np.float16)
    return np.rint(rows / scales).clip(-most, most).astype(np.int8, order="C"), scales
