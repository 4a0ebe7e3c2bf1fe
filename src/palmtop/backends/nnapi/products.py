"""Emits NNAPI's matrix products, convolutions and pools."""

from palmtop.backends.nnapi.builder import NnapiBuilder
from palmtop.backends.nnapi.operands import LAZY, NO_ACTIVATION, call, filled
from palmtop.graph import Dim, Node, Shape, dims, ops

_ONE_BY_ONE = (0, 0, 0, 0, 1, 1)  # the padding and strides of a 1x1 convolution
_NHWC = False  # NNAPI's layout parameter


def linear(build: NnapiBuilder, node: Node, op: ops.Linear) -> Node:
    """On an image, a Linear becomes a 1x1 convolution, which spares a driver two changes of layout."""
    x, weight, bias = build.operands_of(node)
    *rows, depth = node.inputs[0].shape
    columns = node.shape[-1]
    if node.rank != 4:
        return _fully_connected(x, weight, bias, (dims.product(rows), columns), depth)
    image, filters = LAZY.reshape(x, (*rows, depth)), LAZY.reshape(weight, (columns, 1, 1, depth))
    return call("CONV_2D", node.shape, image, filters, LAZY.reshape(bias, (columns,)), *_ONE_BY_ONE, NO_ACTIVATION)


def _fully_connected(x: Node, weight: Node, bias: Node, result: Shape, depth: Dim) -> Node:
    rows, columns = result
    operands = LAZY.reshape(x, (rows, depth)), LAZY.reshape(weight, (columns, depth)), LAZY.reshape(bias, (columns,))
    return call("FULLY_CONNECTED", result, *operands, NO_ACTIVATION)


def matmul(build: NnapiBuilder, node: Node, op: ops.MatMul) -> Node:
    left, right = build.operands_of(node)
    left_shape, right_shape = (x.shape for x in node.inputs)
    *batch, rows, columns = node.shape
    depth = left_shape[-1]
    if dims.product(right_shape[:-2]) == 1:
        weight = LAZY.transpose(right, (depth, columns), (1, 0))
        return _fully_connected(left, weight, filled(0, (columns,)), (dims.product(node.shape[:-1]), columns), depth)

    left = LAZY.broadcast(left, left_shape, (*batch, rows, depth))
    right = LAZY.broadcast(right, right_shape, (*batch, depth, columns))
    count = dims.product(batch)
    if build.level >= 6:
        batch = batch if len(batch) <= 2 else [count]
        operands = LAZY.reshape(left, (*batch, rows, depth)), LAZY.reshape(right, (*batch, depth, columns))
        not_transposed = (False, False)
        return call("BATCH_MATMUL", (*batch, rows, columns), *operands, *not_transposed)

    # Before level 6, the batches become the groups of a 1x1 convolution, whose filter is the right operand.
    image = LAZY.reshape(LAZY.transpose(left, (count, rows, depth), (1, 0, 2)), (1, 1, rows, count * depth))
    filters = LAZY.reshape(LAZY.transpose(right, (count, depth, columns), (0, 2, 1)), (count * columns, 1, 1, depth))
    bias = filled(0, (count * columns,))
    parameters = (*_ONE_BY_ONE, count, NO_ACTIVATION, _NHWC)
    result = call("GROUPED_CONV_2D", (1, 1, rows, count * columns), image, filters, bias, *parameters)
    return LAZY.transpose(result, (rows, count, columns), (1, 0, 2))


def convolution(build: NnapiBuilder, node: Node, op: ops.Conv) -> Node:
    x, weight, bias = build.operands_of(node)
    x, geometry = _image_and_geometry(x, node.inputs[0].shape, op.window)
    bias = LAZY.reshape(bias, node.shape[3:])
    filter_shape = node.inputs[1].shape
    columns, kernel_height, kernel_width, depth = filter_shape
    dilations = op.window.horizontal.dilation, op.window.vertical.dilation
    optional = () if dilations == (1, 1) else (_NHWC, *dilations)  # these parameters need level 3
    if op.groups > 1 and depth == 1:
        weight = LAZY.transpose(weight, (columns, op.window.kernel_size), (1, 0))
        weight = LAZY.reshape(weight, (1, kernel_height, kernel_width, columns))
        multiplier = columns // op.groups
        return call("DEPTHWISE_CONV_2D", node.shape, x, weight, bias, *geometry, multiplier, NO_ACTIVATION, *optional)
    weight = LAZY.reshape(weight, filter_shape)
    if op.groups == 1:
        return call("CONV_2D", node.shape, x, weight, bias, *geometry, NO_ACTIVATION, *optional)
    return call("GROUPED_CONV_2D", node.shape, x, weight, bias, *geometry, op.groups, NO_ACTIVATION, _NHWC)


def max_pool(build: NnapiBuilder, node: Node, op: ops.Pool) -> Node:
    x, geometry = _image_and_geometry(build.operands[node.inputs[0]], node.inputs[0].shape, op.window)
    kernel_sizes = op.window.horizontal.kernel_size, op.window.vertical.kernel_size
    return call("MAX_POOL_2D", node.shape, x, *geometry, *kernel_sizes, NO_ACTIVATION)


def _image_and_geometry(x: Node, shape: Shape, window: ops.Window) -> tuple[Node, Shape]:
    """Return the image, and its padding and strides in NNAPI's order.

    NNAPI computes every window that fits. So an image with room for more windows than are wanted is cropped.
    """
    x = LAZY.reshape(x, shape)
    padding: list[Dim] = []
    for axis, window_axis in ((2, window.horizontal), (1, window.vertical)):
        read = window_axis.input_span(window_axis.output_size) - window_axis.pad_before
        if not dims.at_most(shape[axis], read + window_axis.stride - 1):
            x = LAZY.slice(x, x.shape, ops.Slice(axis, 0, dims.minimum(shape[axis], read)))
        padding += [window_axis.pad_before, window_axis.pad_after(shape[axis])]
    return x, (*padding, window.horizontal.stride, window.vertical.stride)
