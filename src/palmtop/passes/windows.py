"""Simplifies convolutions and pools: absorbs explicit padding, and replaces those that need no sliding window."""

from dataclasses import replace

from palmtop.graph import Dim, Node, constant, dims, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.fold import folded
from palmtop.passes.matching import matching_axes, uniform

MAX_DEPTH = 16
"""How many reshapes, transposes and concatenations a rule looks through. The limit bounds its cost for each node."""


def absorb_padding(node: Node) -> Node | None:
    """Remove borders that are concatenated to an image and that the window's own padding can provide.

    All the borders are removed in one call, which saves a sweep of the graph for each.
    """
    absorbed = None
    while wider := _absorb_border(absorbed or node):
        absorbed = wider
    return absorbed


def _absorb_border(node: Node) -> Node | None:
    """Absorb the padding of one axis, or return None if there is none left to absorb."""
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return None
    x, *others = node.inputs
    window = node.op.window
    padding = node.op.padding if isinstance(node.op, ops.Conv) else node.op.padding(x.dtype)
    for axis, window_axis in enumerate(window, 1):
        for value in {padding, 0}:
            found = _without_border(x, axis, value)
            if not found:
                continue
            inner, border_before = found
            wider = window_axis._replace(pad_before=window_axis.pad_before + border_before)
            if value == padding or (isinstance(node.op, ops.Pool) and _can_ignore_zero_border(inner, axis, wider)):
                window = window._replace(vertical=wider) if axis == 1 else window._replace(horizontal=wider)
                return replace(node.op, window=window)(inner, *others, name=node.name)
    return None


def _can_ignore_zero_border(x: Node, axis: int, window_axis: ops.WindowAxis) -> bool:
    """Whether a max pool over `x` gives the same result with and without a border of zeros.

    It does if `x` is never negative and every position of the window covers at least one of its elements.
    """
    last_start = (window_axis.output_size - 1) * window_axis.stride - window_axis.pad_before
    overlaps = dims.at_most(window_axis.pad_before, window_axis.kernel_size - 1) and dims.at_most(
        last_start, x.shape[axis] - 1
    )
    return window_axis.dilation == 1 and overlaps and dims.at_most(1, x.shape[axis]) and _is_never_negative(x)


def _is_never_negative(x: Node) -> bool:
    """Whether every element of `x` comes from a ReLU or is a constant zero."""
    sources = {x}
    for _ in range(MAX_DEPTH):
        moved = {node for node in sources if isinstance(node.op, ops.Concat | ops.Transpose | ops.Reshape)}
        sources = (sources - moved).union(*(node.inputs for node in moved))
    return all(uniform(node) == 0 or (node.op == ops.maximum and 0 in map(uniform, node.inputs)) for node in sources)


def _without_border(node: Node, axis: int, value: float, depth: int = MAX_DEPTH) -> tuple[Node, Dim] | None:
    """Strip the borders that hold `value` from one axis of `node`.

    Returns what is left and the width of the leading border, or None if the axis has no such border.
    """
    if not depth:
        return None
    match node.op:
        case ops.Transpose(order):
            if found := _without_border(node.inputs[0], order[axis], value, depth - 1):
                inner, width = found
                return node.op(inner), width
        case ops.Reshape():
            source_axis = (matching_axes(node.inputs[0].shape, node.shape) or {}).get(axis)
            if source_axis is None:
                return None
            if found := _without_border(node.inputs[0], source_axis, value, depth - 1):
                inner, width = found
                return ops.Reshape(with_axis(node.shape, axis, inner.shape[source_axis]))(inner), width
        case ops.Concat(concat_axis):
            contents = [x for x in node.inputs if uniform(x) != value]
            if len(contents) != 1:
                return None
            (content,) = contents
            if concat_axis == axis:
                return content, sum(x.shape[axis] for x in node.inputs[: node.inputs.index(content)])
            # This Concat pads another axis. Its borders stay, and shrink to fit the stripped content.
            if found := _without_border(content, axis, value, depth - 1):
                inner, width = found
                parts = (inner if x is content else _border(x, axis, inner.shape[axis], value) for x in node.inputs)
                return node.op(*parts), width
    return None


def _border(like: Node, axis: int, length: Dim, value: float) -> Node:
    return ops.Broadcast(with_axis(like.shape, axis, length))(constant(value, like.dtype))


def conv_1x1_as_linear(node: Node) -> Node | None:
    """Replace an ungrouped 1x1 convolution that reads no padding by a Linear on the pixels that it visits."""
    if not isinstance(node.op, ops.Conv) or node.op.window.kernel_size != 1 or node.op.groups != 1:
        return None
    x, weight, bias, *extras = node.inputs
    if not weight.is_constant or not bias.is_constant:
        return None
    for axis, window_axis in enumerate(node.op.window, 1):
        if window_axis.pad_before != 0 or window_axis.pad_after(x.shape[axis]) != 0:
            return None
        x = ops.Slice(axis, 0, window_axis.output_size, window_axis.stride)(x)
    matrix = folded(ops.Reshape((weight.shape[0], weight.shape[3]))(weight))
    return ops.Linear(node.op.epilogue, node.op.precision)(x, matrix, bias, *extras, name=node.name)


def global_pool_as_reduce(node: Node) -> Node | None:
    """Replace a pool whose one window covers the whole image by a reduction. The window may be far the larger."""
    if not isinstance(node.op, ops.Pool):
        return None
    (x,) = node.inputs
    for axis, length in zip(node.op.window, x.shape[1:3], strict=True):
        if axis.output_size != 1 or axis.dilation != 1 or not dims.at_most(axis.pad_before + length, axis.kernel_size):
            return None
    return ops.Reduce(node.op.combine, (1, 2))(x, name=node.name)


RULES = (absorb_padding, conv_1x1_as_linear, global_pool_as_reduce)
