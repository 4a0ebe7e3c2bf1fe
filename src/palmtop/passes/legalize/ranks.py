"""Rewrites transposes and broadcasts to use at most five axes, which is all that Core ML and WebNN are sure to take."""

from itertools import groupby

from palmtop.graph import Node, dims, ops
from palmtop.passes.matching import with_rank

MAX_RANK = 5


def merge_axes(node: Node) -> Node | None:
    """A rewrite rule that merges the neighbouring axes which move together, or are repeated alike.

    Upsampling and pixel shuffles need it, since they pass through six axes.
    """
    if node.rank <= MAX_RANK or not isinstance(node.op, ops.Transpose | ops.Broadcast):
        return None
    x = with_rank(node.inputs[0], node.rank)
    order = node.op.order if isinstance(node.op, ops.Transpose) else range(node.rank)
    is_repeated = [x.shape[source] != size for source, size in zip(order, node.shape, strict=True)]
    # Each group lists axes of the result. Their sources are neighbours too if all have moved by the same distance.
    groups = [list(run) for _, run in groupby(range(node.rank), lambda axis: (order[axis] - axis, is_repeated[axis]))]
    if len(groups) == node.rank:
        return _move_one_axis_first(x, node.op.order) if isinstance(node.op, ops.Transpose) else None
    source_groups = sorted(groups, key=lambda group: order[group[0]])
    merged = ops.Reshape(tuple(dims.product(x.shape[order[axis]] for axis in group) for group in source_groups))(x)
    if isinstance(node.op, ops.Transpose):
        moved = ops.Transpose(tuple(map(source_groups.index, groups)))(merged)
    else:
        moved = ops.Broadcast(tuple(dims.product(node.shape[axis] for axis in group) for group in groups))(merged)
    return ops.Reshape(node.shape)(moved)


def _move_one_axis_first(x: Node, order: tuple[int, ...]) -> Node:
    """Split a transpose in two, of which the first moves a single axis. That never needs more than four merged axes."""
    misplaced = next(axis for axis, source in enumerate(order) if source != axis)
    first_order = (*order[: misplaced + 1], *sorted(order[misplaced + 1 :]))
    moved = merge_axes(ops.Transpose(first_order)(x))
    assert moved is not None
    return ops.Transpose(tuple(map(first_order.index, order)))(moved)
