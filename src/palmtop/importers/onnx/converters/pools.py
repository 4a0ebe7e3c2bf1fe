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
    """`storage_order` concerns only MaxPool's indices, which are refused."""
    require(len(kernel_shape) == x.rank - 2, "the window and the image differ in rank")
    image, axes = as_image(x), window_axes(kernel_shape, strides, dilations, pads, auto_pad)
    window = window_over(image, axes, ceil_mode)
    if context.op_type == "MaxPool":
        return from_image(ops.Pool(ops.maximum, window)(image, name=context.name), x.rank)
    total = ops.Pool(ops.add, window)
    if context.op_type == "LpPool":
        return from_image(ops.power(total(ops.power(ops.absolute(image), p), name=context.name), 1 / p), x.rank)

    counts = []
    for axis, slide, length in zip(axes, window, image.shape[1:3], strict=True):
        before, after = axis.pads(length) if count_include_pad else (0, 0)
        counts.append(
            _taps_within(slide._replace(pad_before=slide.pad_before - before), before + length + after, x.dtype)
        )
    down, across = (ops.Reshape((count.size, *ones))(count) for count, ones in zip(counts, ((1, 1), (1,)), strict=True))
    return from_image(ops.div(total(image, name=context.name), ops.mul(down, across)), x.rank)


def _taps_within(slide: ops.WindowAxis, length: Dim, dtype: DType) -> Node:
    """For each place, or once for all, how many taps fall inside the axis."""
    if dims.at_most(slide.pad_before, 0) and slide.pad_after(length) == 0:
        return constant(slide.kernel_size, dtype)
    starts = ops.Reshape((slide.output_size, 1))(ops.mul(ops.Iota(slide.output_size)(), slide.stride))
    positions = ops.sub(
        ops.add(starts, ops.mul(ops.Iota(slide.kernel_size)(), slide.dilation)), ops.Size(slide.pad_before)()
    )
    inside = ops.bit_and(ops.less_equal(0, positions), ops.less(positions, ops.Size(length)()))
    return ops.Reduce(ops.add, (1,))(ops.Cast(dtype)(inside))


@converts("GlobalAveragePool")
def global_average_pool(context: Context, x: Node) -> Node:
    return ops.mean(x, tuple(range(2, x.rank)))


@converts("GlobalMaxPool")
def global_max_pool(context: Context, x: Node) -> Node:
    return ops.Reduce(ops.maximum, tuple(range(2, x.rank)))(x)
