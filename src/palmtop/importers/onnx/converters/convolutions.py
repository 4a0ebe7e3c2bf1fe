"""Convolutions, plain and transposed."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from palmtop.graph import INT64, Dim, Node, constant, dims, ops
from palmtop.graph.node import require, require_equal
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
    """Each place gives a block of stride x stride results, from ordinary convolutions, and blocks are then interleaved.

    The phases of a block can have different numbers of taps. Filling the shorter with zero weights would let a NaN
    reach results that do not read it, so only phases that read the same pixels share a convolution.
    """
    require(x.rank == weight.rank and group > 0, "the weight does not fit the image")
    require_equal(x.shape[1], weight.shape[0])
    image, axes = as_image(x), window_axes(weight.shape[2:], strides, dilations, pads, auto_pad)
    extras, wanted = (0, 0, *output_padding)[-2:], (None, None, *output_shape[2 - x.rank :])[-2:]
    (downs, acrosses), crops = zip(*map(_phases_and_crop, axes, image.shape[1:3], extras, wanted), strict=True)
    if len(acrosses) > 1:  # the parts of a block are joined row by row
        downs = [Phases(down.slide, [taps]) for down in downs for taps in down.taps]

    channels = group * weight.shape[1]
    bias = bias or zeros([channels], x.dtype)
    parts = [
        _part_of_blocks(image, as_image(weight), bias, group, down, across, context.name)
        for down, across in itertools.product(downs, acrosses)
    ]
    batch, height, width, _ = parts[0].shape
    blocks = ops.Reshape((batch, height, width, axes[0].stride, axes[1].stride, channels))(ops.Concat(3)(*parts))
    interleaved = ops.Transpose((0, 1, 3, 2, 4, 5))(blocks)
    result = ops.Reshape((batch, height * axes[0].stride, width * axes[1].stride, channels))(interleaved)
    for axis, crop in enumerate(crops, 1):
        result = ops.Slice(axis, *crop)(result)
    return from_image(result, x.rank)


class Phases(NamedTuple):
    """Neighbouring results of a block, along one axis, that read the same pixels."""

    slide: ops.WindowAxis  # over those pixels, of which there may be none
    taps: Sequence[Sequence[int]]  # for each phase, the tap of the weight that meets each pixel


def _phases_and_crop(axis: Axis, length: Dim, extra: int, wanted: Dim | None) -> tuple[list[Phases], tuple[int, Dim]]:
    """The phases of the blocks along one axis, and the start and length of the result within the blocks."""
    whole = (length - 1) * axis.stride + axis.span + extra
    if wanted is None and axis.auto_pad.startswith("SAME"):
        wanted = dims.minimum(length * axis.stride, whole)
    if wanted is None:
        before, wanted = axis.before, whole - axis.before - axis.after
    else:
        (before,) = fixed(axis.split(dims.maximum(whole - wanted, 0))[:1])

    # Tap `t` carries pixel `p` to position `p * stride + t * dilation`. The last tap reads the earliest pixel.
    taps_of_phase: list[list[int]] = [[] for _ in range(axis.stride)]
    for tap in reversed(range(axis.kernel_size)):
        taps_of_phase[tap * axis.dilation % axis.stride].append(tap)

    def pixels_back(taps: Sequence[int]) -> list[int]:
        return [tap * axis.dilation // axis.stride for tap in taps]

    skipped = min(before // axis.stride, *(pixels_back(taps)[0] for taps in taps_of_phase if taps))
    start = before - skipped * axis.stride
    places = dims.ceil_div(start + as_size(wanted - 1) + 1, axis.stride)
    dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
    phases = []
    for back, alike in itertools.groupby(taps_of_phase, pixels_back):
        slide = ops.WindowAxis(places, len(back), 1, dilation if len(back) > 1 else 1, back[0] - skipped if back else 0)
        phases.append(Phases(slide, list(alike)))
    return phases, (start, wanted)


def _part_of_blocks(
    image: Node, weight: Node, bias: Node, groups: int, down: Phases, across: Phases, name: str
) -> Node:
    """An image with all the result's channels for each of these phases.

    The weight is [channels in, taps down, taps across, channels out / groups].
    """
    window, count = ops.Window(down.slide, across.slide), len(down.taps) * len(across.taps)
    pixels, columns = (image.shape[0], down.slide.output_size, across.slide.output_size), weight.shape[3]
    shape = (*pixels, count * groups * columns)
    if not window.kernel_size:
        return ops.Broadcast(shape)(ops.Concat(0)(*[bias] * count))

    for axis, phases in ((2, across), (1, down)):
        weight = ops.Gather(axis)(weight, constant(phases.taps, INT64))
    grouped = ops.Reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))(weight)
    turned = ops.Transpose((0, 2, 4, 6, 3, 5, 1))(grouped)
    filters = ops.Reshape((shape[3], *turned.shape[4:]))(turned)
    biases = ops.Reshape(shape[3:])(ops.Concat(1)(*[ops.Reshape((groups, 1, columns))(bias)] * count))
    by_group = ops.Conv(window=window, groups=groups)(image, filters, biases, name=name)
    if groups == 1 or count == 1:
        return by_group
    return ops.Reshape(shape)(
        ops.Transpose((0, 1, 2, 4, 3, 5))(ops.Reshape((*pixels, groups, count, columns))(by_group))
    )
