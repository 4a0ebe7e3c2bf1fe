"""Matrix products and attention."""

import math
from collections.abc import Sequence

from palmtop.errors import UnsupportedError
from palmtop.graph import BOOL, Dim, Node, constant, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import with_axis
from palmtop.importers.onnx.converters.shapes import merge_axes_from, without_axes
from palmtop.importers.onnx.registry import Context, converts

_swap_heads_and_tokens = ops.Transpose((0, 2, 1, 3))


@converts("MatMul")
def matmul(context: Context, left: Node, right: Node) -> Node:
    """A vector counts as a row on the left and as a column on the right."""
    if right.rank == 1:
        result = matmul(context, left, ops.Reshape((*right.shape, 1))(right))
        return without_axes(result, [result.rank - 1])
    if left.rank == 1:
        result = ops.matmul(ops.Reshape((1, *left.shape))(left), right)
        return without_axes(result, [result.rank - 2])
    return ops.matmul(left, right)


@converts("Gemm")
def gemm(
    context: Context,
    left: Node,
    right: Node,
    addend: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    if left.dtype.kind != "f" and (alpha % 1 or beta % 1):
        raise UnsupportedError("it scales integers by a fraction")
    if transA and left.rank > 1:
        left = ops.Transpose((*range(left.rank - 2), left.rank - 1, left.rank - 2))(left)
    if transB:
        right = ops.Transpose((1, 0))(right)
    # Scaling the right side, which is usually a weight, leaves nothing to do at run time.
    result = matmul(context, left, right if alpha == 1 else ops.mul(right, alpha))
    return ops.add(result, ops.mul(addend, beta)) if addend and beta else result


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
    if softcap or key_counts or (left_window_size, right_window_size) != (-1, -1):
        raise UnsupportedError("softcap, nonpad_kv_seqlen and sliding windows are not supported")
    heads_are_merged = query.rank == 3
    if heads_are_merged:
        query = _split_heads(query, q_num_heads)
        key, value = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    past = past_key.shape[2] if past_key else 0
    key = ops.Concat(2)(past_key, key) if past_key else key
    value = ops.Concat(2)(past_value, value) if past_value else value
    _, heads, queries, width = query.shape
    if scale is None:
        if not isinstance(width, int):
            raise UnsupportedError("its scale depends on the sizes of the inputs")
        scale = 1 / math.sqrt(width)

    masks = [_padded(_additive(mask, query), key.shape[2], context.opset)] if mask else []
    if is_causal:
        last_seen = ops.add(ops.Reshape((queries, 1))(ops.Iota(queries)()), ops.Size(past)())
        causal = _additive(ops.less_equal(ops.Iota(key.shape[2])(), last_seen), query)
        masks = [ops.add(causal, *masks) if masks else causal]
    result = ops.Attention(scale, zero_nan=mask is not None)(query, _shared(key, heads), _shared(value, heads), *masks)
    return merge_axes_from(_swap_heads_and_tokens(result), 2) if heads_are_merged else result, key, value


def _split_heads(x: Node, heads: int) -> Node:
    require(heads > 0, "operands of three axes need q_num_heads and kv_num_heads")
    return _swap_heads_and_tokens(ops.Reshape((*x.shape[:2], heads, x.shape[2] // heads))(x))


def _shared(x: Node, heads: Dim) -> Node:
    """Keys or values, with each head repeated for the group of query heads that shares it."""
    batch, groups, tokens, width = x.shape
    if groups == heads:
        return x
    spaced = ops.Reshape((batch, groups, 1, tokens, width))(x)
    repeated = ops.Broadcast(with_axis(spaced.shape, 2, heads // groups))(spaced)
    return ops.Reshape((batch, heads, tokens, width))(repeated)


def _additive(mask: Node, query: Node) -> Node:
    """`mask` as four axes of numbers to add to the scores."""
    if mask.dtype == BOOL:
        mask = ops.where(mask, constant(0, query.dtype), constant(-math.inf, query.dtype))
    return ops.Reshape((*[1] * (4 - mask.rank), *mask.shape))(ops.Cast(query.dtype)(mask))


def _padded(mask: Node, keys: Dim, opset: int) -> Node:
    """From opset 24, a mask that is too short hides the keys beyond it."""
    missing = keys - mask.shape[3]
    if opset < 24 or not isinstance(missing, int) or missing <= 0:
        return mask
    return ops.Concat(3)(mask, ops.Broadcast(with_axis(mask.shape, 3, missing))(constant(-math.inf, mask.dtype)))
