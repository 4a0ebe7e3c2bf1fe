"""The graph as ops that Core ML has, and the nodes for which there are none."""

from itertools import groupby

import numpy as np

from palmtop.graph import BOOL, FLOAT32, Graph, Node, constant, dims, ops, rewrite
from palmtop.graph.node import broadcast_shapes
from palmtop.passes import idioms
from palmtop.passes.conventional import conventional
from palmtop.passes.fold import folding_rules
from palmtop.passes.matching import with_rank
from palmtop.passes.simplify import join_repeated_movement

MOST_AXES = 5
HALF_MASK = 3e4
"""Hides a token as surely as the lowest float32, and stays finite in fp16 when a score is added."""

_EXACT_IN_INT32 = (ops.maximum, ops.minimum, ops.equal, ops.less, ops.less_equal)


def prepare(graph: Graph, precision: str) -> Graph:
    def spell_out(node: Node) -> Node | None:
        if isinstance(node.op, ops.Attention):
            return _attention(node, in_half=precision != "fp32")
        if isinstance(node.op, ops.LayerNorm | ops.Conv) and not all(x.is_constant for x in node.inputs[1:3]):
            return node.op.decompose(*node.inputs)
        return _elementwise(node)

    # Once before, so that a convolution is still whole, and once after, for what was fused.
    graph = conventional(rewrite(graph, spell_out))
    return rewrite(graph, spell_out, _widen_choice, _merge_axes, join_repeated_movement, *folding_rules())


def refusal(node: Node) -> str | None:
    """For a node of a prepared graph. Core ML's only integer is int32, which holds the others' values."""
    kind, size = node.dtype.kind, node.dtype.itemsize
    if node.rank > MOST_AXES:
        return f"Core ML takes at most {MOST_AXES} axes"
    if 0 in node.shape:
        return "Core ML has no empty tensors"
    if node.dtype in (np.float64, np.uint32, np.uint64):
        return f"Core ML has no {node.dtype}"
    if node.is_constant and node.dtype == np.int64 and (node.load() != node.load().astype(np.int32)).any():
        return "its values do not fit Core ML's 32-bit integers"
    if kind in "iu" and node.op.kind.startswith("bit_"):
        return "Core ML has no bitwise ops on integers"
    if kind in "iu" and node.op.kind in ("Linear", "Conv"):
        return "Core ML has no integer layers. Use the float model with --precision int8"
    computes = isinstance(node.op, ops.Elementwise | ops.Cast | ops.Reduce | ops.CumSum | ops.MatMul)
    if kind in "iu" and size < 4 and computes and node.op not in _EXACT_IN_INT32:
        return f"Core ML has no arithmetic in {node.dtype}"
    return None


def _attention(node: Node, *, in_half: bool) -> Node:
    """The query is scaled first, so that its product with the key stays inside fp16."""
    assert isinstance(node.op, ops.Attention)
    query, key, value, *masks = node.inputs
    scores = ops.matmul(ops.mul(query, node.op.scale), ops.Transpose((0, 1, 3, 2))(key), name=node.name)
    for mask in masks:  # one that is left whole keeps the softmax in fp32, where it can give NaN as it must
        scores = ops.add(scores, idioms.Clip(-HALF_MASK, HALF_MASK)(mask) if in_half and not node.op.zero_nan else mask)
    weights = ops.Softmax(3)(scores)
    if node.op.zero_nan:
        weights = ops.where(ops.equal(weights, weights), weights, constant(0, weights.dtype))
    return ops.matmul(weights, value)


def _merge_axes(node: Node) -> Node | None:
    """Upsampling and pixel shuffles pass through six axes, of which neighbours that move alike can be one."""
    if node.rank <= MOST_AXES or not isinstance(node.op, ops.Transpose | ops.Broadcast):
        return None
    x = with_rank(node.inputs[0], node.rank)
    order = node.op.order if isinstance(node.op, ops.Transpose) else range(node.rank)
    repeats = [x.shape[axis] != size for axis, size in zip(order, node.shape, strict=True)]
    groups = [list(run) for _, run in groupby(range(node.rank), lambda place: (order[place] - place, repeats[place]))]
    if len(groups) == node.rank:
        return _move_one_axis_first(x, node.op.order) if isinstance(node.op, ops.Transpose) else None
    stored = sorted(groups, key=lambda group: order[group[0]])
    merged = ops.Reshape(tuple(dims.product(x.shape[order[place]] for place in group) for group in stored))(x)
    if isinstance(node.op, ops.Transpose):
        moved = ops.Transpose(tuple(map(stored.index, groups)))(merged)
    else:
        moved = ops.Broadcast(tuple(dims.product(node.shape[place] for place in group) for group in groups))(merged)
    return ops.Reshape(node.shape)(moved)


def _move_one_axis_first(x: Node, order: tuple[int, ...]) -> Node:
    """Moving a single axis never needs more than four."""
    place = next(place for place, axis in enumerate(order) if axis != place)
    first = (*order[: place + 1], *sorted(order[place + 1 :]))
    moved = _merge_axes(ops.Transpose(first)(x))
    assert moved is not None
    return ops.Transpose(tuple(map(first.index, order)))(moved)


def _widen_choice(node: Node) -> Node | None:
    """MIL takes the shape of a `select` from its two values alone."""
    if node.op != ops.where or broadcast_shapes(*(x.shape for x in node.inputs[1:])) == node.shape:
        return None
    condition, chosen, other = node.inputs
    return ops.where(condition, ops.Broadcast(node.shape)(chosen), other)


def _elementwise(node: Node) -> Node | None:
    if node.op == ops.rint:  # MIL's `round` does not promise that halves go to the even side
        below = ops.floor(node.inputs[0])
        rest, is_odd = ops.sub(node.inputs[0], below), ops.less(ops.mul(ops.floor(ops.mul(below, 0.5)), 2), below)
        up = ops.bit_or(ops.less(0.5, rest), ops.bit_and(ops.equal(rest, 0.5), is_odd))
        return ops.add(below, ops.Cast(node.dtype)(up))
    if node.op == ops.equal and node.inputs[0].dtype == BOOL:
        return ops.bit_not(ops.bit_xor(*node.inputs))
    if isinstance(node.op, ops.Cast) and node.dtype == BOOL and node.inputs[0].dtype != BOOL:
        return ops.bit_not(ops.equal(node.inputs[0], 0))
    if isinstance(node.op, ops.Gather) and node.dtype == BOOL:
        return ops.Cast(BOOL)(node.op(ops.Cast(FLOAT32)(node.inputs[0]), node.inputs[1]))
    return None
