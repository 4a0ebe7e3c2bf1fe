"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from typing import Any

from palmtop.graph import Dim, Node, dims, ops
from palmtop.graph.node import require, require_equal
from palmtop.graph.ops.movement import with_axis
from palmtop.importers.onnx.converters import integers
from palmtop.importers.onnx.registry import Context, as_size, converts
from palmtop.importers.onnx.windows import Axis, as_image, fixed, from_image, window_axes, window_over, zeros


@converts("Conv")
def conv(context: Context, x: Node, weight: Node, bias: Node | None = None, **window: Any) -> Node:
    layer = conv_layer(x, weight, **window)
    if (result := integers.dequantised_conv(context, layer, x, weight)) is not None:
        return from_image(ops.add(result, bias) if bias else result, x.rank)
    bias = bias or zeros(weight.shape[:1], x.dtype)
    return from_image(layer(as_image(x), as_image(weight), bias, name=context.name), x.rank)


def conv_layer(
    x: Node,
    weight: Node,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ops.Conv:
    require(x.rank == weight.rank, "the image and the weight differ in rank")
    image = as_image(x)
    return ops.Conv(
        window=window_over(image, window_axes(weight.shape[2:], strides, dilations, pads, auto_pad)), groups=group
    )


@converts("ConvTranspose")
def conv_transpose(
    context: Context,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Node:
    """One convolution computes a block of stride x stride results at each place, and they are then interleaved."""
    require(x.rank == weight.rank and group > 0, "the weight does not fit the image")
    require_equal(x.shape[1], weight.shape[0])
    image, axes = as_image(x), window_axes(weight.shape[2:], strides, dilations, pads, auto_pad)
    extras, wanted = (0, 0, *output_padding)[-2:], (None, None, *output_shape[2 - x.rank :])[-2:]
    slides, crops = zip(*map(_blocks_and_crop, axes, image.shape[1:3], extras, wanted), strict=True)
    block, columns = (axes[0].stride, axes[1].stride), weight.shape[1]

    filters = _block_filters(as_image(weight), axes, group)
    biases = ops.Reshape((group, 1, columns))(bias or zeros([group * columns], x.dtype))
    biases = ops.Reshape(filters.shape[:1])(ops.Concat(1)(*[biases] * (block[0] * block[1])))
    blocks = ops.Conv(window=ops.Window(*slides), groups=group)(image, filters, biases, name=context.name)

    batch, down, across, _ = blocks.shape
    mixed = ops.Transpose((0, 1, 4, 2, 5, 3, 6))(ops.Reshape((batch, down, across, group, *block, columns))(blocks))
    result = ops.Reshape((batch, down * block[0], across * block[1], group * columns))(mixed)
    for axis, crop in enumerate(crops, 1):
        result = ops.Slice(axis, *crop)(result)
    return from_image(result, x.rank)


def _blocks_and_crop(axis: Axis, length: Dim, extra: int, wanted: Dim | None) -> tuple[ops.Slide, tuple[int, Dim]]:
    """The slide that gives the blocks along one axis, and the start and length of the result within them."""
    whole = (length - 1) * axis.stride + axis.span + extra
    if wanted is None and axis.auto_pad.startswith("SAME"):
        wanted = dims.minimum(length * axis.stride, whole)
    if wanted is None:
        before, wanted = axis.before, whole - axis.before - axis.after
    else:
        (before,) = fixed(axis.split(dims.maximum(whole - wanted, 0))[:1])
    taps = -(-axis.span // axis.stride)
    skipped = min(before // axis.stride, taps - 1)
    start = before - skipped * axis.stride
    places = dims.ceil_div(start + as_size(wanted - 1) + 1, axis.stride)
    return ops.Slide(places, taps, before=taps - 1 - skipped), (start, wanted)


def _block_filters(weight: Node, axes: Sequence[Axis], groups: int) -> Node:
    """From [channels in, down, across, channels out / groups] to a filter for each group, place in a block and channel.

    Place `r` of block `q` adds up `x[q - j] * weight[r + j * stride]`, so its taps are the weight's, backwards.
    """
    for place, axis in ((2, axes[1]), (1, axes[0])):
        shape, taps = weight.shape, -(-axis.span // axis.stride)
        spaced = _extended(ops.Reshape(with_axis(shape, place, axis.taps, 1))(weight), place + 1, axis.dilation)
        dilated = ops.Slice(place, 0, axis.span)(
            ops.Reshape(with_axis(shape, place, axis.taps * axis.dilation))(spaced)
        )
        split = ops.Reshape(with_axis(shape, place, taps, axis.stride))(_extended(dilated, place, taps * axis.stride))
        weight = ops.Slice(place, taps - 1, taps, -1)(split)
    grouped = ops.Reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))(weight)
    filters = ops.Transpose((0, 3, 5, 6, 2, 4, 1))(grouped)
    return ops.Reshape((dims.product(filters.shape[:4]), *filters.shape[4:]))(filters)


def _extended(weight: Node, axis: int, length: int) -> Node:
    missing = length - weight.shape[axis]
    return ops.Concat(axis)(weight, zeros(with_axis(weight.shape, axis, missing), weight.dtype)) if missing else weight
