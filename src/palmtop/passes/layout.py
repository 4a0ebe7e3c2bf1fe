"""Sinks Transposes towards the outputs, where they meet their inverses and cancel.

Importers wrap each convolution in a Transpose to channels-last and one back. Every op between two convolutions that
does not care about the order of its axes is moved inside, so a network converts its image once, at the input.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from palmtop.graph import Node, Shape, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.matching import broadcast_to, reshaped, unbroadcast, with_rank

Order: TypeAlias = tuple[int, ...]


def sink_through_axis_op(node: Node) -> Node | None:
    """An op that works along named axes does the same along the axes that they came from."""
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
    """Operands that broadcast, such as a scale for each channel, follow the order of those that do not."""
    if not isinstance(node.op, ops.Pointwise):
        return None
    if not (order := _shared_order([x for x in node.inputs if x.shape == node.shape])):
        return None
    operands = (_turned_back(x, order) if x.rank else x for x in node.inputs)
    return ops.Transpose(order)(node.op(*operands, name=node.name))


def sink_through_concat(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Concat) or not (order := _shared_order(node.inputs)):
        return None
    joined = ops.Concat(order[node.op.axis])(*(_turned_back(x, order) for x in node.inputs), name=node.name)
    return ops.Transpose(order)(joined)


def _shared_order(operands: Sequence[Node]) -> Order | None:
    """The one Transpose behind all of these, apart from constants, which can be stored in any order."""
    found = [x.op for x in operands if not unbroadcast(x).is_constant]
    return found[0].order if len(set(found)) == 1 and isinstance(found[0], ops.Transpose) else None


def _turned_back(x: Node, order: Order) -> Node:
    return x.inputs[0] if x.op == ops.Transpose(order) else ops.Transpose(_inverse(order))(with_rank(x, len(order)))


def _inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def sink_through_reshape(node: Node) -> Node | None:
    """A reshape that splits axes, or merges ones that were neighbours before the Transpose too.

    A Broadcast between the two, as in upsampling, goes along. On its own it would sink back past the Transpose.
    """
    if not isinstance(node.op, ops.Reshape):
        return None
    (operand,) = node.inputs
    turned = unbroadcast(operand)
    if not isinstance(transpose := turned.op, ops.Transpose) or turned.rank != operand.rank:
        return None
    x = broadcast_to(turned.inputs[0], tuple(operand.shape[axis] for axis in _inverse(transpose.order)))
    wide = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    if [axis for axis in transpose.order if axis in wide] == wide:
        return reshaped(x, node.shape)
    if not (blocks := _blocks(x.shape, transpose.order, node.shape)):
        return None
    stored = sorted(blocks, key=lambda block: min(block[0]))
    if stored == blocks or [axis for old, _ in stored for axis in sorted(old) if axis in wide] != wide:
        return None
    # A block may be shuffled within itself, as the channels of a ShuffleNet are.
    within = tuple(axis for old, _ in stored for axis in old)
    x = x if [axis for axis in within if axis in wide] == wide else ops.Transpose(within)(x)
    places = [axis for _, new in stored for axis in new]
    return ops.Transpose(_inverse(places))(reshaped(x, tuple(node.shape[axis] for axis in places)))


def _blocks(shape: Shape, order: Order, new: Shape) -> list[tuple[Order, range]] | None:
    """The shortest runs of transposed axes and of new axes that hold the same elements.

    A new axis of 1 goes with the run before it, where a Broadcast that repeats each element wants it.
    """
    old = [shape[axis] for axis in order]
    new_ends = {dims.product(new[:end]): end for end in range(len(new) + 1)}
    old_ends = {dims.product(old[:end]): end for end in range(len(old) + 1)}
    if 0 in old_ends:
        return None
    cuts = [(0, 0), *((end, new_ends[size]) for size, end in old_ends.items() if size in new_ends)]
    if cuts[1][0] == 0:  # leading axes of 1 that are new join the first run
        del cuts[1]
    return [(order[a:b], range(c, d)) for (a, c), (b, d) in itertools.pairwise(cuts)]


def keep_signal_as_image(node: Node) -> Node | None:
    """A 1-D convolution gives an image one row high. Pointwise ops that stay on that image can fuse with it."""
    if not isinstance(node.op, ops.Pointwise) or node.rank != 3:
        return None
    image = (node.shape[0], 1, *node.shape[1:])
    whole = [x for x in node.inputs if x.shape == node.shape and not x.is_constant]
    if not whole or not all(isinstance(x.op, ops.Reshape) and x.inputs[0].shape == image for x in whole):
        return None
    shapes = [with_rank(x, 3).shape for x in node.inputs]
    operands = (ops.Reshape((s[0], 1, *s[1:]))(x) if x.rank else x for x, s in zip(node.inputs, shapes, strict=True))
    return ops.Reshape(node.shape)(node.op(*operands, name=node.name))


def flatten_into_linear(node: Node) -> Node | None:
    """A Linear on a transposed and flattened image reads the image as it lies, with its weight reordered to match."""
    if not isinstance(node.op, ops.Linear) or not isinstance(node.inputs[0].op, ops.Reshape):
        return None
    rows, weight, *others = node.inputs
    (turned,), kept = rows.inputs, rows.rank - 1
    if not isinstance(turned.op, ops.Transpose) or turned.op.order[:kept] != tuple(range(kept)):
        return None
    if turned.shape[:kept] != rows.shape[:kept] or not all(isinstance(dim, int) for dim in turned.shape[kept:]):
        return None
    split = ops.Reshape((weight.shape[0], *turned.shape[kept:]))(weight)
    reordered = ops.Transpose((0, *(1 + axis for axis in _inverse(turned.op.order[kept:]))))(split)
    return node.op(rows.op(*turned.inputs), folded(ops.Reshape(weight.shape)(reordered)), *others, name=node.name)


RULES = (sink_through_axis_op, sink_through_pointwise, sink_through_concat, sink_through_reshape, keep_signal_as_image)
