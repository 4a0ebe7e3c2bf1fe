"""Sinks Transposes towards the outputs, where they meet their inverses and cancel.

Importers wrap each convolution in a Transpose to channels-last and one back. Every op between two convolutions that
does not care about the order of its axes is moved inside, so a network converts its image once, at the input.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from palmtop.graph import Node, Shape, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.matching import broadcast_to, reshaped, unbroadcast, with_rank

Order: TypeAlias = tuple[int, ...]


def sink_through_axis_op(node: Node) -> Node | None:
    """Move a Transpose past an op that works along given axes. The op then uses the axes that those came from."""
    if not node.inputs or not isinstance(node.inputs[0].op, ops.Transpose):
        return None
    order, (x,) = node.inputs[0].op.order, node.inputs[0].inputs
    match node.op:
        case ops.Slice(axis) | ops.CumSum(axis):
            inner = replace(node.op, axis=order[axis])(x, name=node.name)
        case ops.Softmax(axis) if order[axis] == x.rank - 1:
            inner = ops.Softmax(order[axis])(x, name=node.name)
        case ops.Gather(axis) if node.inputs[1].rank == 1:
            inner = replace(node.op, axis=order[axis])(x, node.inputs[1], name=node.name)
        case ops.Reduce(combine, axes):
            inner = ops.Reduce(combine, tuple(sorted(order[axis] for axis in axes)))(x, name=node.name)
        case _:
            return None
    return ops.Transpose(order)(inner)


def sink_through_pointwise(node: Node) -> Node | None:
    """Move a Transpose past a pointwise op, if all its full-size operands have the same one.

    Operands that broadcast, such as a scale for each channel, are transposed to match.
    """
    if not isinstance(node.op, ops.Pointwise):
        return None
    order = _shared_order([x for x in node.inputs if x.shape == node.shape])
    if not order:
        return None
    operands = (_untransposed(x, order) if x.rank else x for x in node.inputs)
    return ops.Transpose(order)(node.op(*operands, name=node.name))


def sink_through_concat(node: Node) -> Node | None:
    """Move a Transpose past a Concat, if all its operands have the same one."""
    if not isinstance(node.op, ops.Concat):
        return None
    order = _shared_order(node.inputs)
    if not order:
        return None
    joined = ops.Concat(order[node.op.axis])(*(_untransposed(x, order) for x in node.inputs), name=node.name)
    return ops.Transpose(order)(joined)


def _shared_order(operands: Sequence[Node]) -> Order | None:
    """The order of the Transpose that produces all these operands, if they share one.

    Constants are left out, since they can be stored in any order.
    """
    found = [x.op for x in operands if not unbroadcast(x).is_constant]
    return found[0].order if len(set(found)) == 1 and isinstance(found[0], ops.Transpose) else None


def _untransposed(x: Node, order: Order) -> Node:
    """The node that gives `x` when it is transposed by `order`."""
    return x.inputs[0] if x.op == ops.Transpose(order) else ops.Transpose(_inverse(order))(with_rank(x, len(order)))


def _inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def sink_through_reshape(node: Node) -> Node | None:
    """Move a Transpose past a reshape that splits axes, or merges axes that were neighbours before the Transpose too.

    A Broadcast between the two, as in upsampling, is moved in front of the Transpose in the same step. As a step of
    its own, `broadcast_after_movement` would undo that.
    """
    if not isinstance(node.op, ops.Reshape):
        return None
    (operand,) = node.inputs
    transposed = unbroadcast(operand)
    if not isinstance(transposed.op, ops.Transpose) or transposed.rank != operand.rank:
        return None
    order = transposed.op.order
    x = broadcast_to(transposed.inputs[0], tuple(operand.shape[axis] for axis in _inverse(order)))

    def moves_no_data(axes: Iterable[int]) -> bool:
        """Whether this order of the axes of `x` moves only those of size 1."""
        return [axis for axis in axes if x.shape[axis] != 1] == [axis for axis in range(x.rank) if x.shape[axis] != 1]

    if moves_no_data(order):
        return reshaped(x, node.shape)
    runs = _matching_runs(x.shape, order, node.shape)
    if not runs:
        return None
    in_memory_order = sorted(runs, key=lambda run: min(run.old_axes))
    if in_memory_order == runs or not moves_no_data(axis for run in in_memory_order for axis in sorted(run.old_axes)):
        return None
    # The axes of one run may be permuted among themselves, as in ShuffleNet's channel shuffle. That stays in front.
    order_within_runs = tuple(axis for run in in_memory_order for axis in run.old_axes)
    if not moves_no_data(order_within_runs):
        x = ops.Transpose(order_within_runs)(x)
    new_axes = [axis for run in in_memory_order for axis in run.new_axes]
    return ops.Transpose(_inverse(new_axes))(reshaped(x, tuple(node.shape[axis] for axis in new_axes)))


class _Run(NamedTuple):
    """Axes of a Transpose's operand, and the axes of the reshape after it that hold the same elements."""

    old_axes: Order
    new_axes: range


def _matching_runs(shape: Shape, order: Order, new: Shape) -> list[_Run] | None:
    """Split the reshape to `new`, of a tensor of `shape` transposed by `order`, into the shortest independent runs.

    A new axis of size 1 joins the run before it, which is where a Broadcast that repeats each element needs it.
    Returns None for an empty tensor.
    """
    old = [shape[axis] for axis in order]
    # A run can end wherever the leading axes of both shapes have the same number of elements.
    new_ends = {dims.product(new[:end]): end for end in range(len(new) + 1)}
    old_ends = {dims.product(old[:end]): end for end in range(len(old) + 1)}
    if 0 in old_ends:
        return None
    cuts = [(0, 0), *((end, new_ends[size]) for size, end in old_ends.items() if size in new_ends)]
    if cuts[1][0] == 0:  # New leading axes of size 1 have no run before them, so they join the first.
        del cuts[1]
    return [
        _Run(order[old_start:old_end], range(new_start, new_end))
        for (old_start, new_start), (old_end, new_end) in itertools.pairwise(cuts)
    ]


def keep_signal_as_image(node: Node) -> Node | None:
    """Move a pointwise op in front of the reshape that turns an image one row high back into a 1-D signal.

    A 1-D convolution produces such an image, and the op can then fuse with the convolution.
    """
    if not isinstance(node.op, ops.Pointwise) or node.rank != 3:
        return None
    image = (node.shape[0], 1, *node.shape[1:])
    full_size = [x for x in node.inputs if x.shape == node.shape and not x.is_constant]
    if not full_size or not all(isinstance(x.op, ops.Reshape) and x.inputs[0].shape == image for x in full_size):
        return None

    def as_image(x: Node) -> Node:
        batch, length, channels = with_rank(x, 3).shape
        return ops.Reshape((batch, 1, length, channels))(x)

    operands = (as_image(x) if x.rank else x for x in node.inputs)
    return ops.Reshape(node.shape)(node.op(*operands, name=node.name))


def flatten_into_linear(node: Node) -> Node | None:
    """Remove the Transpose from "transpose, flatten, Linear", by reordering the Linear's weight instead."""
    if not isinstance(node.op, ops.Linear) or not isinstance(node.inputs[0].op, ops.Reshape):
        return None
    rows, weight, *others = node.inputs
    (transposed,) = rows.inputs
    kept = rows.rank - 1  # the number of leading axes that are not flattened
    if not isinstance(transposed.op, ops.Transpose) or transposed.op.order[:kept] != tuple(range(kept)):
        return None
    if transposed.shape[:kept] != rows.shape[:kept] or not all(isinstance(dim, int) for dim in transposed.shape[kept:]):
        return None
    split = ops.Reshape((weight.shape[0], *transposed.shape[kept:]))(weight)
    reordered = ops.Transpose((0, *(1 + axis for axis in _inverse(transposed.op.order[kept:]))))(split)
    return node.op(rows.op(*transposed.inputs), folded(ops.Reshape(weight.shape)(reordered)), *others, name=node.name)


RULES = (sink_through_axis_op, sink_through_pointwise, sink_through_concat, sink_through_reshape, keep_signal_as_image)
