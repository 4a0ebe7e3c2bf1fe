"""Finds attention where a model builds it from primitive ops, and moves its scales and broadcasts into the op."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palmtop.graph import DType, Node, Shape, ops
from palmtop.passes.matching import as_scaled, either_order, reshaped, unbroadcast, uniform, with_rank

MAX_STEPS = 6
"""How many masks and scales a rule looks through between the product and the softmax."""
MAX_MASKS = 3
"""Each mask is one more buffer for a shader to bind, and GPUs allow only a few."""
MAX_FACTOR = 1e4
"""A factor above this, or below its inverse, is not moved across the product: it may be what prevents an overflow."""


class _Mask(NamedTuple):
    """A mask that is added to the scores or, if it has a `fill`, that says which scores to keep."""

    values: Node
    fill: float | None = None


def recognise_attention(node: Node) -> Node | None:
    """`softmax(query @ key.T, scaled and masked) @ value`, with the softmax over the keys."""
    if node.op != ops.matmul or node.rank > 4:
        return None
    guarded, value = node.inputs
    weights = _without_nan_guard(guarded)
    if weights.op != ops.Softmax(weights.rank - 1):
        return None
    found = _as_scores(weights.inputs[0], MAX_STEPS)
    if not found:
        return None
    product, scale, masks = found
    if len(masks) > MAX_MASKS:
        return None
    if product.shape != guarded.shape or any(x.shape[:-2] != node.shape[:-2] for x in (*product.inputs, value)):
        return None
    query, transposed_key, value = (with_rank(x, 4) for x in (*product.inputs, value))
    operands = query, ops.Transpose((0, 1, 3, 2))(transposed_key), value
    attention = ops.Attention(scale, zero_nan=weights is not guarded)
    return reshaped(_with_masks(attention, operands, masks, node.name), node.shape)


def _with_masks(op: ops.Attention, operands: Sequence[Node], masks: Sequence[_Mask], name: str) -> Node:
    fills = tuple(mask.fill for mask in masks)
    op = replace(op, fills=fills if any(fill is not None for fill in fills) else ())
    op = replace(op, zero_masked_rows=op.zero_masked_rows and bool(masks))
    return op(*operands, *(with_rank(mask.values, 4) for mask in masks), name=name)


def _without_nan_guard(node: Node) -> Node:
    """`x` for `where(x == x, x, 0)`, and any other node as it is."""
    if node.op == ops.where:
        condition, x, other = node.inputs
        if (condition.op, condition.inputs) == (ops.equal, (x, x)) and uniform(other) == 0:
            return x
    return node


def _as_scores(node: Node, steps: int) -> tuple[Node, float, list[_Mask]] | None:
    """`(product, scale, masks)` if `node` is `product * scale` with those masks applied in turn."""
    if node.op == ops.matmul:
        return node, 1.0, []
    if not steps:
        return None
    if scaled := _as_safely_scaled(node):
        scores, factor = scaled
        if found := _as_scores(scores, steps - 1):
            product, scale, masks = found
            return product, scale * factor, [_scaled_mask(mask, factor, node.dtype) for mask in masks]
    for scores, mask in _as_masked(node):
        if scores.shape != node.shape:
            continue
        if found := _as_scores(scores, steps - 1):
            product, scale, masks = found
            return product, scale, _append_mask(masks, mask)
    return None


def _as_masked(node: Node) -> Iterator[tuple[Node, _Mask]]:
    """The ways to read `node` as scores and a mask on them."""
    for scores, added in either_order(node, ops.add):
        yield scores, _Mask(added)
    if node.op == ops.where:
        condition, chosen, other = node.inputs
        if (fill := uniform(other)) is not None:
            yield chosen, _Mask(condition, fill)
        elif (fill := uniform(chosen)) is not None:
            yield other, _Mask(ops.bit_not(condition), fill)


def _scaled_mask(mask: _Mask, factor: float, dtype: DType) -> _Mask:
    if mask.fill is None:
        return _Mask(ops.mul(mask.values, factor))
    with np.errstate(over="ignore"):  # twice the lowest float is -inf in the model too
        return _Mask(mask.values, float(dtype.type(mask.fill * factor)))


def _append_mask(masks: list[_Mask], last: _Mask) -> list[_Mask]:
    """Add `last` to the list. It is merged with the mask before it if both are added, or both have the same fill."""
    if not masks or masks[-1].fill != last.fill:
        return [*masks, last]
    join = ops.add if last.fill is None else ops.bit_and
    return [*masks[:-1], _Mask(join(masks[-1].values, last.values), last.fill)]


def _as_safely_scaled(node: Node) -> tuple[Node, float] | None:
    """`(x, factor)` if `node` is `x` times a positive factor that is safe to move across the product."""
    scaled = as_scaled(node)
    return scaled if scaled and 1 / MAX_FACTOR <= scaled[1] <= MAX_FACTOR else None


def absorb_scale(node: Node) -> Node | None:
    """Move a constant factor on the queries or the keys into the attention op's scale."""
    if not isinstance(node.op, ops.Attention):
        return None
    (query, query_factor), (key, key_factor) = (_unscaled(x, MAX_STEPS) for x in node.inputs[:2])
    if (query, key) == node.inputs[:2]:
        return None
    attention = replace(node.op, scale=node.op.scale * query_factor * key_factor)
    return attention(query, key, *node.inputs[2:], name=node.name)


def _unscaled(node: Node, steps: int) -> tuple[Node, float]:
    """Split `node` into a tensor and a constant factor, which may be 1. It looks through reshapes and transposes."""
    if steps and isinstance(node.op, ops.Reshape | ops.Transpose):
        x, factor = _unscaled(node.inputs[0], steps - 1)
        return node if x is node.inputs[0] else node.op(x), factor
    return _as_safely_scaled(node) or (node, 1.0)


def shrink_masks(node: Node) -> Node | None:
    """Remove the Broadcast from each mask, and drop the masks that add zeros or keep every score."""
    if not isinstance(node.op, ops.Attention):
        return None
    masks = [_Mask(*pair) for pair in node.op.with_fills(node.inputs[3:])]
    needed = [_Mask(unbroadcast(x), fill) for x, fill in masks if uniform(x) != (0 if fill is None else True)]
    return None if needed == masks else _with_masks(node.op, node.inputs[:3], needed, node.name)


def keep_heads_apart(node: Node) -> Node | None:
    """Keep batch and heads as separate axes, so that `recognise_attention` finds its pattern.

    Some models merge the two axes for each product, and split them again to apply the mask.
    """
    if node.rank == 4 and isinstance(node.op, ops.Reshape) and _merges_heads(node.inputs[0], node):
        return _split_scores(node.inputs[0], node.shape[:2], MAX_STEPS)
    if node.op not in (ops.Softmax(2), ops.matmul) or not isinstance(node.inputs[0].op, ops.Reshape):
        return None
    merged, *others = node.inputs
    (split,) = merged.inputs
    if not _merges_heads(merged, split):
        return None
    if node.op != ops.matmul:
        return reshaped(ops.Softmax(3)(split, name=node.name), node.shape)
    if split.op != ops.Softmax(3) or others[0].shape[:-2] != merged.shape[:1]:
        return None
    return reshaped(ops.matmul(split, _split(others[0], split.shape[:2]), name=node.name), node.shape)


def _merges_heads(merged: Node, split: Node) -> bool:
    """Whether `merged` has the shape of `split` with its batch and head axes merged into one."""
    return (merged.rank, split.rank) == (3, 4) and merged.shape[1:] == split.shape[2:]


def _split(x: Node, leading: Shape) -> Node:
    return ops.Reshape((*leading, *x.shape[1:]))(x)


def _split_scores(node: Node, leading: Shape, steps: int) -> Node | None:
    """Rebuild a product, and any terms added to it, on operands whose first axis is split into `leading`."""
    if not steps or any(x.shape[:-2] != node.shape[:1] for x in node.inputs):
        return None
    if node.op == ops.matmul:
        return ops.matmul(*(_split(x, leading) for x in node.inputs), name=node.name)
    for scores, added in either_order(node, ops.add):
        if found := _split_scores(scores, leading, steps - 1):
            return ops.add(found, _split(added, leading))
    return None


def share_heads(node: Node) -> Node | None:
    """Recognise grouped-query attention: replace repeated heads of keys and values by the op's `gqa_group_size`.

    This is not among `RULES`. A backend applies it if its kernels support grouped heads.
    """
    if not isinstance(node.op, ops.Attention):
        return None
    query, key, value, *masks = node.inputs
    key, key_repeats = _distinct_heads(key)
    value, value_repeats = _distinct_heads(value)
    if key_repeats == 1 or key_repeats != value_repeats:
        return None
    grouped = replace(node.op, gqa_group_size=node.op.gqa_group_size * key_repeats)
    return grouped(query, key, value, *masks, name=node.name)


def _distinct_heads(x: Node) -> tuple[Node, int]:
    """Undo `repeat_each` on the head axis. Returns the distinct heads, and how many times `x` repeats each."""
    if not isinstance(x.op, ops.Reshape):
        return x, 1
    (repeated,) = x.inputs
    if isinstance(repeated.op, ops.Broadcast) and repeated.rank == 5:
        (source,) = repeated.inputs
        batch, heads, times, *rest = repeated.shape
        is_repeated = source.shape == (batch, heads, 1, *rest) and x.shape == (batch, heads * times, *rest)
        if is_repeated and isinstance(times, int) and times:
            return ops.Reshape((batch, heads, *rest))(source), times
    return x, 1


RULES = (keep_heads_apart, recognise_attention, absorb_scale, shrink_masks)
