"""Moves explicit padding into the window that reads it, and replaces windows that need none."""

from dataclasses import replace

from palmtop.graph import Dim, Node, constant, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.fold import folded
from palmtop.passes.matching import matching_axes, uniform

DEPTH = 16  # of the movement looked through, which keeps each question's cost fixed


def absorb_padding(node: Node) -> Node | None:
    """Borders that hold what the window reads outside the image anyway. All at once, to save a pass for each."""
    absorbed = None
    while wider := _absorb_border(absorbed or node):
        absorbed = wider
    return absorbed


def _absorb_border(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return None
    (x, *others), (down, across) = node.inputs, node.op.window
    outside = node.op.padding if isinstance(node.op, ops.Conv) else node.op.padding(x.dtype)
    for axis, slide in enumerate(node.op.window, 1):
        for value in {outside, 0}:
            if not (found := _without_border(x, axis, value)):
                continue
            inner, wider = found[0], slide._replace(pad_before=slide.pad_before + found[1])
            if value == outside or (isinstance(node.op, ops.Pool) and _zeros_never_win(inner, axis, wider)):
                window = ops.Window(wider, across) if axis == 1 else ops.Window(down, wider)
                return replace(node.op, window=window)(inner, *others, name=node.name)
    return None


def _zeros_never_win(x: Node, axis: int, slide: ops.WindowAxis) -> bool:
    """Whether each place of a max pool reads the result of a ReLU, or the zeros that still surround one."""
    last_start = (slide.output_size - 1) * slide.stride - slide.pad_before
    overlaps = dims.at_most(slide.pad_before, slide.kernel_size - 1) and dims.at_most(last_start, x.shape[axis] - 1)
    return slide.dilation == 1 and overlaps and dims.at_most(1, x.shape[axis]) and _is_never_negative(x)


def _is_never_negative(x: Node) -> bool:
    sources = {x}
    for _ in range(DEPTH):
        moved = {node for node in sources if isinstance(node.op, ops.Concat | ops.Transpose | ops.Reshape)}
        sources = (sources - moved).union(*(node.inputs for node in moved))
    return all(uniform(node) == 0 or (node.op == ops.maximum and 0 in map(uniform, node.inputs)) for node in sources)


def _without_border(node: Node, axis: int, value: float, depth: int = DEPTH) -> tuple[Node, Dim] | None:
    """`node` without its borders of `value` along one axis, and the width of the one in front."""
    if not depth:
        return None
    match node.op:
        case ops.Transpose(order):
            found = _without_border(node.inputs[0], order[axis], value, depth - 1)
            return found and (node.op(found[0]), found[1])
        case ops.Reshape() if axis in (sources := matching_axes(node.inputs[0].shape, node.shape) or {}):
            if found := _without_border(node.inputs[0], sources[axis], value, depth - 1):
                return ops.Reshape(with_axis(node.shape, axis, found[0].shape[sources[axis]]))(found[0]), found[1]
        case ops.Concat(joined) if len(middle := [x for x in node.inputs if uniform(x) != value]) == 1:
            place = node.inputs.index(middle[0])
            if joined == axis:
                return middle[0], sum(x.shape[axis] for x in node.inputs[:place])
            if found := _without_border(middle[0], axis, value, depth - 1):
                parts = (
                    found[0] if x is middle[0] else _border(x, axis, found[0].shape[axis], value) for x in node.inputs
                )
                return node.op(*parts), found[1]
    return None


def _border(like: Node, axis: int, length: Dim, value: float) -> Node:
    return ops.Broadcast(with_axis(like.shape, axis, length))(constant(value, like.dtype))


def one_tap_as_linear(node: Node) -> Node | None:
    """An ungrouped 1x1 convolution that reads no padding is a Linear on the places that it visits."""
    if not isinstance(node.op, ops.Conv) or node.op.window.kernel_size != 1 or node.op.groups != 1:
        return None
    x, weight, bias, *extras = node.inputs
    if not weight.is_constant or not bias.is_constant:
        return None
    for axis, slide in enumerate(node.op.window, 1):
        if slide.pad_before != 0 or slide.pad_after(x.shape[axis]) != 0:
            return None
        x = ops.Slice(axis, 0, slide.output_size, slide.stride)(x)
    matrix = folded(ops.Reshape((weight.shape[0], weight.shape[3]))(weight))
    return ops.Linear(node.op.epilogue, node.op.precision)(x, matrix, bias, *extras, name=node.name)


def whole_pool_as_reduce(node: Node) -> Node | None:
    """A window that covers the image, which may be far smaller than it."""
    if not isinstance(node.op, ops.Pool):
        return None
    (x,) = node.inputs
    for slide, length in zip(node.op.window, x.shape[1:3], strict=True):
        if (slide.output_size, slide.dilation) != (1, 1) or not dims.at_most(
            slide.pad_before + length, slide.kernel_size
        ):
            return None
    return ops.Reduce(node.op.combine, (1, 2))(x, name=node.name)


RULES = (absorb_padding, one_tap_as_linear, whole_pool_as_reduce)
