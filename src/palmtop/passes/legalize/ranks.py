"""Moves and repeats elements within five axes, which is all that Core ML and WebNN are sure to take."""

from itertools import groupby

from palmtop.graph import Node, dims, ops
from palmtop.passes.matching import with_rank

MAX_AXES = 5


def merge_axes(node: Node) -> Node | None:
    """Upsampling and pixel shuffles pass through six axes, of which neighbours that move alike can be one."""
    if node.rank <= MAX_AXES or not isinstance(node.op, ops.Transpose | ops.Broadcast):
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
    moved = merge_axes(ops.Transpose(first)(x))
    assert moved is not None
    return ops.Transpose(tuple(map(first.index, order)))(moved)
