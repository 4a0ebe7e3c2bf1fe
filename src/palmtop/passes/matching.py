"""Helpers that rules use to match patterns and to build their replacements."""

from collections.abc import Iterator

from palmtop.graph import BOOL, Node, Op, Shape, ops

MAX_SMALL_ELEMENTS = 4096
"""A constant of up to this size is cheap to read and to keep. That includes a bias, but not a weight matrix."""


def is_small(node: Node) -> bool:
    size = node.size
    return isinstance(size, int) and size <= MAX_SMALL_ELEMENTS


def uniform(node: Node) -> float | None:
    """The value of a constant whose elements are all equal, or None for any other node.

    A large constant is not read, and so gives None, unless it is a boolean mask.
    """
    node = unbroadcast(node)
    if not node.is_constant or node.size == 0 or not (is_small(node) or node.dtype == BOOL):
        return None
    values = node.load()
    first: float = values.flat[0].item()
    return first if values.size == 1 or (values == first).all() else None


def unbroadcast(node: Node) -> Node:
    """The operand of a `Broadcast`, and any other node as it is."""
    return node.inputs[0] if isinstance(node.op, ops.Broadcast) else node


def either_order(node: Node, op: Op) -> Iterator[tuple[Node, Node]]:
    """The two operands both ways round, if `node` applies the commutative `op`."""
    if node.op == op:
        left, right = node.inputs
        yield left, right
        yield right, left


def as_scaled(node: Node) -> tuple[Node, float] | None:
    """`(x, factor)` if `node` is `x` multiplied or divided by a number."""
    if node.op == ops.div and node.inputs[0].shape == node.shape:
        divisor = uniform(node.inputs[1])
        return (node.inputs[0], 1 / divisor) if divisor else None
    for x, other in either_order(node, ops.mul):
        factor = uniform(other) if x.shape == node.shape else None
        if factor is not None:
            return x, factor
    return None


def as_added_zero(node: Node) -> tuple[Node, Node] | None:
    """`(x, zeros)` if `node` is `x + zeros` or `x - zeros`, with constant zeros of either sign."""
    if node.op == ops.sub and uniform(node.inputs[1]) == 0:
        return node.inputs[0], node.inputs[1]
    return next(((x, other) for x, other in either_order(node, ops.add) if uniform(other) == 0), None)


def reshaped(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else ops.Reshape(shape)(node)


def broadcast_to(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else ops.Broadcast(shape)(node)


def with_rank(node: Node, rank: int) -> Node:
    """Add leading axes of size 1 to `node` until it has this rank."""
    return reshaped(node, (*[1] * (rank - node.rank), *node.shape))


def keeps_rows(node: Node) -> bool:
    """Whether `node` is a reshape that leaves the last axis as it is.

    An empty last axis does not count, because the number of rows on the two sides could then differ.
    """
    return isinstance(node.op, ops.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:] != (0,)


def matching_axes(old: Shape, new: Shape) -> dict[int, int] | None:
    """Map each axis of `new` to the axis of `old` that it came from, leaving out the axes of size 1.

    Returns None if the reshape from `old` to `new` does more than add or drop axes of size 1.
    """
    old_axes, new_axes = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    if [old[axis] for axis in old_axes] != [new[axis] for axis in new_axes]:
        return None
    return dict(zip(new_axes, old_axes, strict=True))
