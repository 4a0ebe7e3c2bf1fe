"""Matrix products, convolutions and pools. Each takes a node of the graph and the operands that hold its inputs."""

from palmtop.backends.nnapi.operands import call, filled, repeated, shaped, sliced, transposed
from palmtop.graph import Dim, Node, Shape, dims, ops

NO_ACTIVATION = 0
_ONE_TAP = 0, 0, 0, 0, 1, 1  # padding and strides


def linear(node: Node, x: Node, weight: Node, bias: Node) -> Node:
    """On an image it is a convolution with one tap, which spares a driver two changes of layout."""
    (*rows, depth), columns = node.inputs[0].shape, node.shape[-1]
    if node.rank != 4:
        return _fully_connected(x, weight, bias, dims.product(rows), depth, columns)
    operands = shaped(x, (*rows, depth)), shaped(weight, (columns, 1, 1, depth)), shaped(bias, (columns,))
    return call("CONV_2D", node.shape, *operands, *_ONE_TAP, NO_ACTIVATION)


def _fully_connected(x: Node, weight: Node, bias: Node, rows: Dim, depth: Dim, columns: Dim) -> Node:
    operands = shaped(x, (rows, depth)), shaped(weight, (columns, depth)), shaped(bias, (columns,))
    return call("FULLY_CONNECTED", (rows, columns), *operands, NO_ACTIVATION)


def matmul(node: Node, left: Node, right: Node, level: int) -> Node:
    left_shape, right_shape = (x.shape for x in node.inputs)
    batch, (rows, columns), depth = node.shape[:-2], node.shape[-2:], left_shape[-1]
    if dims.product(right_shape[:-2]) == 1:
        weight = transposed(right, (depth, columns), (1, 0))
        return _fully_connected(left, weight, filled(0, (columns,)), dims.product(node.shape[:-1]), depth, columns)
    left = repeated(left, left_shape, (*batch, rows, depth))
    right = repeated(right, right_shape, (*batch, depth, columns))
    count = dims.product(batch)
    if level >= 6:
        batch = batch if len(batch) <= 2 else (count,)
        operands = shaped(left, (*batch, rows, depth)), shaped(right, (*batch, depth, columns))
        return call("BATCH_MATMUL", (*batch, rows, columns), *operands, False, False)
    # Before level 6, the batches are the groups of a convolution with one tap, whose filter is the right operand.
    image = shaped(transposed(left, (count, rows, depth), (1, 0, 2)), (1, 1, rows, count * depth))
    filters = shaped(transposed(right, (count, depth, columns), (0, 2, 1)), (count * columns, 1, 1, depth))
    parameters = filled(0, (count * columns,)), *_ONE_TAP, count, NO_ACTIVATION, False
    result = call("GROUPED_CONV_2D", (1, 1, rows, count * columns), image, filters, *parameters)
    return transposed(result, (rows, count, columns), (1, 0, 2))


def convolution(node: Node, op: ops.Conv, x: Node, weight: Node, bias: Node) -> Node:
    x, geometry = _windowed(x, node.inputs[0].shape, op.window)
    filter_shape, bias = node.inputs[1].shape, shaped(bias, node.shape[3:])
    columns, *taps, depth = filter_shape
    dilations = op.window.horizontal.dilation, op.window.vertical.dilation
    options = () if dilations == (1, 1) else (False, *dilations)  # they need level 3
    if op.groups == 1:
        return call("CONV_2D", node.shape, x, shaped(weight, filter_shape), bias, *geometry, NO_ACTIVATION, *options)
    if depth == 1:
        weight = shaped(transposed(weight, (columns, op.window.kernel_size), (1, 0)), (1, *taps, columns))
        multiplier = columns // op.groups
        return call("DEPTHWISE_CONV_2D", node.shape, x, weight, bias, *geometry, multiplier, NO_ACTIVATION, *options)
    weight = shaped(weight, filter_shape)
    return call("GROUPED_CONV_2D", node.shape, x, weight, bias, *geometry, op.groups, NO_ACTIVATION, False)


def max_pool(node: Node, window: ops.Window, x: Node) -> Node:
    x, geometry = _windowed(x, node.inputs[0].shape, window)
    return call(
        "MAX_POOL_2D",
        node.shape,
        x,
        *geometry,
        window.horizontal.kernel_size,
        window.vertical.kernel_size,
        NO_ACTIVATION,
    )


def _windowed(x: Node, shape: Shape, window: ops.Window) -> tuple[Node, Shape]:
    """The image, and its padding and strides. NNAPI fills an image with windows, so room for more is cut off."""
    x, padding = shaped(x, shape), []
    for axis, slide in ((2, window.horizontal), (1, window.vertical)):
        read = slide.input_span(slide.output_size) - slide.pad_before
        if not dims.at_most(shape[axis], read + slide.stride - 1):
            x = sliced(x, x.shape, axis, 0, dims.minimum(shape[axis], read))
        padding += [slide.pad_before, slide.pad_after(shape[axis])]
    return x, (*padding, window.horizontal.stride, window.vertical.stride)
