"""Attention, and the rotary embedding of its queries and keys."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from palmtop.errors import UnsupportedError
from palmtop.graph import BOOL, Dim, Node, constant, dims, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import repeat_each, with_axis
from palmtop.importers.onnx.converters.shapes import merge_axes_from
from palmtop.importers.onnx.registry import Context, converts

_swap_heads_and_tokens = ops.Transpose((0, 2, 1, 3))


@converts("Attention")
def attention(
    context: Context,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    key_counts: Node | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Sequence[Node]:
    """ONNX's last output is the scores. They are built from primitives beside the fused op, and run only if read."""
    heads_are_merged = query.rank == 3
    if heads_are_merged:
        query = _split_heads(query, q_num_heads)
        key, value = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    key = ops.Concat(2)(past_key, key) if past_key else key
    value = ops.Concat(2)(past_value, value) if past_value else value
    _, heads, queries, width = query.shape
    keys = key.shape[2]
    if scale is None:
        if not isinstance(width, int):
            raise UnsupportedError("its scale depends on the sizes of the inputs")
        scale = 1 / math.sqrt(width)

    counts = key_counts and ops.Reshape((key_counts.size, 1, 1, 1))(key_counts)
    past_length = ops.sub(counts, ops.Size(queries)()) if counts else ops.Size(past_key.shape[2] if past_key else 0)()
    query_positions = ops.add(ops.Reshape((queries, 1))(ops.Iota(queries)()), past_length)
    key_positions = ops.Iota(keys)()
    max_ahead = 0 if is_causal else right_window_size
    visible = [ops.less(key_positions, counts)] if counts else []
    if max_ahead >= 0:
        visible.append(ops.less_equal(key_positions, ops.add(query_positions, max_ahead)))
    if left_window_size >= 0:
        visible.append(ops.less_equal(ops.sub(query_positions, left_window_size), key_positions))
    added = []
    if mask and mask.dtype == BOOL:
        visible.append(_pad_mask(_with_four_axes(mask), keys, context.opset))
    elif mask:
        added.append(_pad_mask(_with_four_axes(ops.Cast(query.dtype)(mask)), keys, context.opset))
    kept = [_with_four_axes(functools.reduce(ops.bit_and, visible))] if visible else []
    masks = [*added, *kept]
    fused = ops.Attention(scale, fills=tuple(-math.inf if x.dtype == BOOL else None for x in masks))

    repeated_key, repeated_value = (repeat_each(x, 1, heads // x.shape[1]) for x in (key, value))
    scores = ops.mul(ops.matmul(query, ops.Transpose((0, 1, 3, 2))(repeated_key)), scale)
    capped = ops.mul(ops.tanh(ops.div(scores, softcap)), softcap) if softcap else scores
    masked = fused.masked(capped, masks)
    weights = ops.Softmax(3)(masked)
    may_hide_every_key = bool(mask or counts or left_window_size >= 0)  # Such a query's result is zeros.
    if may_hide_every_key:
        weights = fused.zero_where_fully_masked(weights, masks)
    if softcap:
        result = ops.matmul(weights, repeated_value)
    elif added:  # Adding -inf leaves a NaN score as it is, so the scores cannot show which rows are fully masked.
        result = fused.zero_where_fully_masked(
            fused(query, repeated_key, repeated_value, *masks, name=context.name), masks
        )
    else:
        fused = replace(fused, zero_masked_rows=may_hide_every_key)
        result = fused(query, repeated_key, repeated_value, *masks, name=context.name)
    result = merge_axes_from(_swap_heads_and_tokens(result), 2) if heads_are_merged else result
    return result, key, value, (scores, capped, masked, weights)[qk_matmul_output_mode]


def _split_heads(x: Node, heads: int) -> Node:
    require(heads > 0, "operands of three axes need the number of heads")
    return _swap_heads_and_tokens(ops.Reshape((*x.shape[:2], heads, x.shape[2] // heads))(x))


def _with_four_axes(mask: Node) -> Node:
    return ops.Reshape((*[1] * (4 - mask.rank), *mask.shape))(mask)


def _pad_mask(mask: Node, keys: Dim, opset: int) -> Node:
    """From opset 24, a mask that is too short hides the keys beyond it."""
    missing = keys - mask.shape[3]
    if opset < 24 or not isinstance(missing, int) or missing <= 0:
        return mask
    return ops.pad(mask, 3, 0, missing, constant(False if mask.dtype == BOOL else -math.inf, mask.dtype))


@converts("RotaryEmbedding")
def rotary_embedding(
    context: Context,
    x: Node,
    cosines: Node,
    sines: Node,
    positions: Node | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Node:
    heads = _split_heads(x, num_heads) if x.rank == 3 else x
    width = heads.shape[3]
    half = (rotary_embedding_dim or width) // 2
    require(dims.at_most(2 * half, width), "it rotates more elements than a head has")
    angles = (ops.Gather()(table, positions) if positions else table for table in (cosines, sines))
    cos, sin = (ops.Reshape(with_axis(table.shape, 0, table.shape[0], 1))(table) for table in angles)
    starts = (0, 1) if interleaved else (0, half)
    step = 2 if interleaved else 1
    real, imaginary = (ops.Slice(3, start, half, step)(heads) for start in starts)
    parts = [ops.sub(ops.mul(real, cos), ops.mul(imaginary, sin)), ops.add(ops.mul(real, sin), ops.mul(imaginary, cos))]
    if interleaved:
        parts = [merge_axes_from(ops.Concat(4)(*(ops.Reshape((*part.shape, 1))(part) for part in parts)), 3)]
    if 2 * half != width:
        parts.append(ops.Slice(3, 2 * half, width - 2 * half)(heads))
    result = ops.Concat(3)(*parts)
    return merge_axes_from(_swap_heads_and_tokens(result), 2) if x.rank == 3 else result
