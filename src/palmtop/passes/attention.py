"""Finds attention where a model spells it out, and moves its scales and broadcasts into the op."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from palmtop.graph import Node, Shape, constant, ops
from palmtop.passes.matching import as_scaled, either_order, reshaped, unbroadcast, uniform, with_rank

# Replacing a score by a value is the same as adding that value only if the value swallows the score in rounding.
# With a milder one, such as -10000, a row that is wholly masked would come out differently.
SWALLOWS_SCORES = -1e30
MOST_STEPS = 4  # masks and scales looked through between the product and the softmax


def recognise_attention(node: Node) -> Node | None:
    """`softmax(query @ key.T, scaled and masked) @ value`, with the softmax over the keys."""
    if node.op != ops.matmul or node.rank > 4:
        return None
    guarded, value = node.inputs
    weights = _without_nan_guard(guarded)
    if weights.op != ops.Softmax(weights.rank - 1) or not (found := _as_scores(weights.inputs[0], MOST_STEPS)):
        return None
    product, scale, mask = found
    if product.shape != guarded.shape or any(x.shape[:-2] != node.shape[:-2] for x in (*product.inputs, value)):
        return None
    query, turned_key, value, *masks = (with_rank(x, 4) for x in (*product.inputs, value, mask) if x)
    attention = ops.Attention(scale, zero_nan=weights is not guarded)
    return reshaped(
        attention(query, ops.Transpose((0, 1, 3, 2))(turned_key), value, *masks, name=node.name), node.shape
    )


def _without_nan_guard(node: Node) -> Node:
    """`x` for `where(x == x, x, 0)`, and any other node as it is."""
    if node.op == ops.where:
        condition, x, other = node.inputs
        if (condition.op, condition.inputs) == (ops.equal, (x, x)) and uniform(other) == 0:
            return x
    return node


def _as_scores(node: Node, steps: int) -> tuple[Node, float, Node | None] | None:
    """`(product, scale, mask)` if `node` is `product * scale + mask`."""
    if node.op == ops.matmul:
        return node, 1.0, None
    if not steps:
        return None
    if (scaled := _as_positively_scaled(node)) and (found := _as_scores(scaled[0], steps - 1)):
        product, scale, mask = found
        return product, scale * scaled[1], mask and ops.mul(mask, scaled[1])
    for scores, masked in _as_masked(node):
        if scores.shape == node.shape and (found := _as_scores(scores, steps - 1)):
            product, scale, mask = found
            return product, scale, masked(mask or constant(0, node.dtype))
    return None


def _as_masked(node: Node) -> list[tuple[Node, Callable[[Node], Node]]]:
    """The ways to read `node` as scores, each with what it does to a mask that they already have."""
    if node.op != ops.where:
        return [(scores, partial(ops.add, added)) for scores, added in either_order(node, ops.add)]
    condition, chosen, other = node.inputs
    if _hides(other):
        return [(chosen, lambda mask: ops.where(condition, mask, other))]
    return [(other, partial(ops.where, condition, chosen))] if _hides(chosen) else []


def _hides(fill: Node) -> bool:
    value = uniform(fill)
    return value is not None and value <= SWALLOWS_SCORES


def _as_positively_scaled(node: Node) -> tuple[Node, float] | None:
    scaled = as_scaled(node)
    return scaled if scaled and 0 < scaled[1] < math.inf else None


def absorb_scale(node: Node) -> Node | None:
    """A factor on the queries or the keys is a factor on the scores."""
    if not isinstance(node.op, ops.Attention):
        return None
    (query, query_factor), (key, key_factor) = (_unscaled(x, MOST_STEPS) for x in node.inputs[:2])
    if (query, key) == node.inputs[:2]:
        return None
    attention = replace(node.op, scale=node.op.scale * query_factor * key_factor)
    return attention(query, key, *node.inputs[2:], name=node.name)


def _unscaled(node: Node, steps: int) -> tuple[Node, float]:
    if steps and isinstance(node.op, ops.Reshape | ops.Transpose):
        x, factor = _unscaled(node.inputs[0], steps - 1)
        return node if x is node.inputs[0] else node.op(x), factor
    return _as_positively_scaled(node) or (node, 1.0)


def shrink_mask(node: Node) -> Node | None:
    """Attention broadcasts its mask by itself, and needs none that is all zeros."""
    if not isinstance(node.op, ops.Attention) or len(node.inputs) < 4:
        return None
    *operands, mask = node.inputs
    if uniform(mask) == 0:
        return node.op(*operands, name=node.name)
    if isinstance(mask.op, ops.Broadcast):
        return node.op(*operands, with_rank(unbroadcast(mask), 4), name=node.name)
    return None


def keep_heads_apart(node: Node) -> Node | None:
    """Some models merge batch and heads for each product and split them again for the mask. This keeps them split."""
    if node.rank == 4 and isinstance(node.op, ops.Reshape) and _merges_heads(node.inputs[0], node):
        return _split_scores(node.inputs[0], node.shape[:2], MOST_STEPS)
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
    return (merged.rank, split.rank) == (3, 4) and merged.shape[1:] == split.shape[2:]


def _split(x: Node, leading: Shape) -> Node:
    return ops.Reshape((*leading, *x.shape[1:]))(x)


def _split_scores(node: Node, leading: Shape, steps: int) -> Node | None:
    """A product, perhaps with terms added, computed on split operands."""
    if not steps or any(x.shape[:-2] != node.shape[:1] for x in node.inputs):
        return None
    if node.op == ops.matmul:
        return ops.matmul(*(_split(x, leading) for x in node.inputs), name=node.name)
    for scores, added in either_order(node, ops.add):
        if found := _split_scores(scores, leading, steps - 1):
            return ops.add(found, _split(added, leading))
    return None


def share_heads(node: Node) -> Node | None:
    """Keys and values that are repeated for a group of heads are read once. For a backend whose kernels can do that."""
    if not isinstance(node.op, ops.Attention):
        return None
    query, key, value, *mask = node.inputs
    (key, sharing), (value, value_sharing) = _unrepeated(key), _unrepeated(value)
    if sharing == 1 or sharing != value_sharing:
        return None
    return replace(node.op, sharing=node.op.sharing * sharing)(query, key, value, *mask, name=node.name)


def _unrepeated(x: Node) -> tuple[Node, int]:
    """The distinct heads, and how many times `x` repeats each."""
    if isinstance(x.op, ops.Reshape) and isinstance((spread := x.inputs[0]).op, ops.Broadcast) and spread.rank == 5:
        (batch, heads, times, *rest), (source,) = spread.shape, spread.inputs
        is_repeated = source.shape == (batch, heads, 1, *rest) and x.shape == (batch, heads * times, *rest)
        if is_repeated and isinstance(times, int) and times:
            return ops.Reshape((batch, heads, *rest))(source), times
    return x, 1


RULES = (keep_heads_apart, recognise_attention, absorb_scale, shrink_mask)
