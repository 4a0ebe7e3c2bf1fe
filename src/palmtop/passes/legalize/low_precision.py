"""Lower precisions for the backends that leave the kernels to someone else: fp16 arithmetic and integer weights."""

from typing import NamedTuple

import numpy as np

from palmtop.graph import Array, Graph, Node, constant, ops
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.channels_first import ChannelsFirst

FP16_MASK = 3e4
"""Subtracted from a score, it hides a token as surely as the lowest float32 does, and stays finite in fp16."""

_FP16_MAX = float(np.finfo(np.float16).max)
_FP16_MIN_NORMAL = float(np.finfo(np.float16).tiny)
_PRODUCTS = (ops.WeightedLayer, ops.MatMul)
_MOVEMENT = (*ops.VIEWS, ops.Gather, ops.Concat)
_NEVER_IN_FP16 = (ops.LayerNorm, ops.Reduce, ops.CumSum, ops.Cast)
_MAY_OVERFLOW = (ops.exp, ops.power, ops.div)


class Fp16Nodes(NamedTuple):
    computed: set[Node]  # their operands are converted to fp16
    stored: set[Node]  # their results are kept in fp16


def choose_fp16_nodes(graph: Graph) -> Fp16Nodes:
    """Products run in fp16, and so does whatever follows them, until a value could leave the range of fp16."""
    chosen = Fp16Nodes(set(), set())
    for node in graph.nodes:
        if node.dtype.kind != "f" or not node.inputs:
            continue
        if _can_compute_in_fp16(node, chosen.stored):
            chosen.computed.add(node)
        is_bounded = isinstance(node.op, idioms.Clip) and max(-node.op.low, node.op.high) <= _FP16_MAX
        if node in chosen.computed or is_bounded or isinstance(node.op, ops.LayerNorm):
            chosen.stored.add(node)
    return chosen


def _can_compute_in_fp16(node: Node, stored_in_fp16: set[Node]) -> bool:
    op = node.op
    is_square = op == ops.mul and node.inputs[0] is node.inputs[1]
    if isinstance(op, _NEVER_IN_FP16) or op in _MAY_OVERFLOW or is_square:
        return False
    floats = [x for x in node.inputs if x.dtype.kind == "f"]
    magnitudes = [_max_magnitude(x) for x in floats if x.is_constant]
    if not all(magnitude <= _FP16_MAX for magnitude in magnitudes):  # a mask's lowest value would become infinite
        return False
    if isinstance(op, _PRODUCTS) or (isinstance(op, ChannelsFirst) and isinstance(op.inner, ops.Conv)):
        return True
    if any(0 < magnitude < _FP16_MIN_NORMAL for magnitude in magnitudes):  # an epsilon would vanish
        return False
    activations = [x for x in floats if not x.is_constant]
    return all(x in stored_in_fp16 for x in activations) if activations else isinstance(op, _MOVEMENT)


def _max_magnitude(node: Node) -> float:
    values = node.load()
    return float(max(values.max(), -values.min()))


def decompose_attention(node: Node, *, in_fp16: bool) -> Node | None:
    """A rewrite rule that decomposes attention in a way that is safe in fp16.

    The query is scaled before its product with the key, and with `in_fp16` the masks are clipped to `FP16_MASK`.
    """
    if not isinstance(node.op, ops.Attention):
        return None
    query, key, value, *masks = node.inputs
    scores = ops.matmul(ops.mul(query, node.op.scale), ops.Transpose((0, 1, 3, 2))(key), name=node.name)
    # A mask that is not clipped keeps the softmax in fp32, where it can give the NaN that `zero_nan` looks for.
    clips_masks = in_fp16 and not node.op.zero_nan
    for mask, fill in node.op.with_fills(masks):
        if fill is None:
            scores = ops.add(scores, idioms.Clip(-FP16_MASK, FP16_MASK)(mask) if clips_masks else mask)
        else:
            hidden_score = np.clip(fill, -FP16_MASK, FP16_MASK) if clips_masks else fill
            scores = ops.where(mask, scores, constant(hidden_score, scores.dtype))
    weights = ops.Softmax(3)(scores)
    result = ops.matmul(ops.nan_to_zero(weights) if node.op.zero_nan else weights, value)
    return node.op.zero_where_fully_masked(result, masks) if node.op.zero_masked_rows else result


def quantise_rows(rows: Array, max_value: int) -> tuple[Array, Array]:
    """Round each row to integers within ±`max_value`. Return those in int8, and each row's scale in fp16."""
    scales = np.maximum(np.abs(rows).max(1, keepdims=True) / max_value, np.finfo(np.float16).tiny).astype(np.float16)
    return np.rint(rows / scales).clip(-max_value, max_value).astype(np.int8, order="C"), scales
