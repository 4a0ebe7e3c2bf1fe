"""Pooling, over windows or whole images."""

from collections.abc import Sequence

from palmtop.graph import Dim, DType, Node, constant, dims, ops
from palmtop.graph.node import require
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.windows import as_image, from_image, window_axes, window_over


@converts("MaxPool", "AveragePool", "LpPool")
def pool(
    context: Context,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> Node:
    """`storage_order` concerns only MaxPool's indices, which are not supported."""
    require(len(kernel_shape) == x.rank - 2, "the window and the image differ in rank")
    image = as_image(x)
    axes = window_axes(kernel_shape, strides, dilations, pads, auto_pad)
    window = window_over(image, axes, ceil_mode)
    if context.op_type == "MaxPool":
        return from_image(ops.Pool(ops.maximum, window)(image, name=context.name), x.rank)
    total = ops.Pool(ops.add, window)
    if context.op_type == "LpPool":
        return from_image(ops.power(total(ops.power(ops.absolute(image), p), name=context.name), 1 / p), x.rank)

    # An average divides by the number of taps inside the image, to which `count_include_pad` adds the padding.
    counts = []
    for axis, window_axis, length in zip(axes, window, image.shape[1:3], strict=True):
        before, after = axis.pads(length) if count_include_pad else (0, 0)
        over_padded = window_axis._replace(pad_before=window_axis.pad_before - before)
        counts.append(_count_taps_inside(over_padded, before + length + after, x.dtype))
    vertical, horizontal = counts
    divisor = ops.mul(ops.Reshape((vertical.size, 1, 1))(vertical), ops.Reshape((horizontal.size, 1))(horizontal))
    return from_image(ops.div(total(image, name=context.name), divisor), x.rank)


def _count_taps_inside(window_axis: ops.WindowAxis, length: Dim, dtype: DType) -> Node:
    """For each output position, the number of taps that fall inside the axis. It is a scalar if there is no padding."""
    if dims.at_most(window_axis.pad_before, 0) and window_axis.pad_after(length) == 0:
        return constant(window_axis.kernel_size, dtype)
    starts = ops.Reshape((window_axis.output_size, 1))(ops.mul(ops.Iota(window_axis.output_size)(), window_axis.stride))
    positions = ops.sub(
        ops.add(starts, ops.mul(ops.Iota(window_axis.kernel_size)(), window_axis.dilation)),
        ops.Size(window_axis.pad_before)(),
    )
    inside = ops.bit_and(ops.less_equal(0, positions), ops.less(positions, ops.Size(length)()))
    return ops.Reduce(ops.add, (1,))(ops.Cast(dtype)(inside))


@converts("GlobalAveragePool")
def global_average_pool(context: Context, x: Node) -> Node:
    return ops.mean(x, tuple(range(2, x.rank)))


@converts("GlobalMaxPool")
def global_max_pool(context: Context, x: Node) -> Node:
    return ops.Reduce(ops.maximum, tuple(range(2, x.rank)))(x)
