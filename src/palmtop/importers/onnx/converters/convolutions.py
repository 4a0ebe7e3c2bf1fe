"""Convolutions, plain and transposed."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from palmtop.graph import INT64, Dim, Node, constant, dims, ops
from palmtop.graph.node import require, require_equal
from palmtop.importers.onnx.converters import integers
from palmtop.importers.onnx.registry import Context, as_size, converts
from palmtop.importers.onnx.windows import (
    AxisAttributes,
    as_image,
    from_image,
    require_fixed,
    window_axes,
    window_over,
    zeros,
)

MAX_COL2IM_CHANNELS = 12
"""With so few output channels, a convolution for each phase of a transposed one would leave most vector lanes idle."""


@converts("Conv")
def conv(context: Context, x: Node, weight: Node, bias: Node | None = None, **window: Any) -> Node:
    layer = conv_layer(x, weight, **window)
    result = integers.dequantised_conv(context, layer, x, weight)
    if result is not None:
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
    """Build a transposed convolution from ordinary ones.

    Each input pixel corresponds to a block of stride x stride output pixels. A position within the block is a "phase".
    Each phase is an ordinary convolution of the input with some of the weight's taps, and the results are interleaved.

    Phases can have different numbers of taps. Filling the shorter with zero weights would let a NaN reach results that
    do not read it, so only phases that read the same pixels share a convolution.
    """
    require(x.rank == weight.rank and group > 0, "the weight does not fit the image")
    require_equal(x.shape[1], weight.shape[0])
    image = as_image(x)
    axes = window_axes(weight.shape[2:], strides, dilations, pads, auto_pad)
    # These attributes may be absent, or have only the horizontal axis.
    output_paddings = (0, 0, *output_padding)[-2:]
    output_sizes = (None, None, *output_shape[2 - x.rank :])[-2:]
    vertical_phases, vertical_crop = _phases_and_crop(axes[0], image.shape[1], output_paddings[0], output_sizes[0])
    horizontal_phases, horizontal_crop = _phases_and_crop(axes[1], image.shape[2], output_paddings[1], output_sizes[1])
    channels = group * weight.shape[1]
    bias = bias or zeros([channels], x.dtype)
    if group == 1 and dims.at_most(channels, MAX_COL2IM_CHANNELS) and len(vertical_phases + horizontal_phases) > 2:
        parts = _col2im(
            image, as_image(weight), bias, _singly(vertical_phases), _singly(horizontal_phases), context.name
        )
    else:
        # The parts of a block are joined in row-major order. If a row has several parts, no part may span two rows.
        if len(horizontal_phases) > 1:
            vertical_phases = _singly(vertical_phases)
        parts = [
            _part_of_blocks(image, as_image(weight), bias, group, vertical, horizontal, context.name)
            for vertical, horizontal in itertools.product(vertical_phases, horizontal_phases)
        ]
    batch, height, width, _ = parts[0].shape
    blocks = ops.Reshape((batch, height, width, axes[0].stride, axes[1].stride, channels))(ops.Concat(3)(*parts))
    interleaved = ops.Transpose((0, 1, 3, 2, 4, 5))(blocks)
    result = ops.Reshape((batch, height * axes[0].stride, width * axes[1].stride, channels))(interleaved)
    for axis, crop in enumerate((vertical_crop, horizontal_crop), 1):
        result = ops.Slice(axis, *crop)(result)
    return from_image(result, x.rank)


class Phases(NamedTuple):
    """Neighbouring phases along one axis that read the same input pixels, and so can share a convolution."""

    window_axis: ops.WindowAxis  # The window over those pixels. Its kernel size may be 0.
    taps: Sequence[Sequence[int]]  # For each phase, the tap of the weight that multiplies each pixel.


def _phases_and_crop(
    axis: AxisAttributes, length: Dim, output_padding: int, output_size: Dim | None
) -> tuple[list[Phases], tuple[int, Dim]]:
    """Group the phases of one axis. Also returns the start and length of the output within the interleaved blocks."""
    full_size = (length - 1) * axis.stride + axis.span + output_padding
    if output_size is None and axis.auto_pad.startswith("SAME"):
        output_size = dims.minimum(length * axis.stride, full_size)
    if output_size is None:
        before = axis.pad_before
        output_size = full_size - axis.pad_before - axis.pad_after
    else:
        (before,) = require_fixed(axis.split_padding(dims.maximum(full_size - output_size, 0))[:1])

    # Tap `t` carries pixel `p` to position `p * stride + t * dilation`. The last tap reads the earliest pixel.
    taps_of_phase: list[list[int]] = [[] for _ in range(axis.stride)]
    for tap in reversed(range(axis.kernel_size)):
        taps_of_phase[tap * axis.dilation % axis.stride].append(tap)

    def pixels_back(taps: Sequence[int]) -> list[int]:
        """For each tap, how many pixels before the block's own it reads."""
        return [tap * axis.dilation // axis.stride for tap in taps]

    # Leading blocks that would be cropped away whole are not computed.
    skipped = min(before // axis.stride, *(pixels_back(taps)[0] for taps in taps_of_phase if taps))
    start = before - skipped * axis.stride
    block_count = dims.ceil_div(start + as_size(output_size - 1) + 1, axis.stride)
    dilation = axis.dilation // math.gcd(axis.dilation, axis.stride)
    phases = []
    for back, alike in itertools.groupby(taps_of_phase, pixels_back):
        window_axis = ops.WindowAxis(
            block_count,
            kernel_size=len(back),
            dilation=dilation if len(back) > 1 else 1,
            pad_before=back[0] - skipped if back else 0,
        )
        phases.append(Phases(window_axis, list(alike)))
    return phases, (start, output_size)


def _singly(groups: Sequence[Phases]) -> list[Phases]:
    """The same phases, each in a group of its own."""
    return [Phases(group.window_axis, [taps]) for group in groups for taps in group.taps]


def _col2im(
    image: Node, weight: Node, bias: Node, verticals: Sequence[Phases], horizontals: Sequence[Phases], name: str
) -> list[Node]:
    """Each phase, as a sum of shifted slices of one product of every pixel with every tap.

    The weight's shape is [input channels, kernel height, kernel width, output channels].
    """
    depth, kernel_height, kernel_width, channels = weight.shape
    columns = kernel_height * kernel_width * channels
    products = ops.MatMul()(image, ops.Reshape((depth, columns))(weight), name=name)
    borders = []
    for axis, phases in enumerate((verticals, horizontals), 1):
        windows = [phase.window_axis for phase in phases if phase.window_axis.kernel_size]
        borders.append(max(dims.fixed(window.pad_before) for window in windows))
        after = reduce(dims.maximum, (window.pad_after(image.shape[axis]) for window in windows))
        products = ops.pad(products, axis, borders[-1], after, constant(0, image.dtype))

    def shifted(x: Node, axis: int, window: ops.WindowAxis, position: int) -> Node:
        start = borders[axis - 1] - window.pad_before + position * window.dilation
        return ops.Slice(axis, start, window.output_size)(x)

    parts = []
    for vertical, horizontal in itertools.product(verticals, horizontals):
        pixels = (image.shape[0], vertical.window_axis.output_size, horizontal.window_axis.output_size)
        total = ops.Broadcast((*pixels, channels))(bias)
        for i, row in enumerate(vertical.taps[0]):
            for j, column in enumerate(horizontal.taps[0]):
                tap = ops.Slice(3, (row * kernel_width + column) * channels, channels)(products)
                total = ops.add(total, shifted(shifted(tap, 1, vertical.window_axis, i), 2, horizontal.window_axis, j))
        parts.append(total)
    return parts


def _part_of_blocks(
    image: Node, weight: Node, bias: Node, groups: int, vertical: Phases, horizontal: Phases, name: str
) -> Node:
    """One convolution that computes these phases. Its channels are all the output channels of each phase in turn.

    The weight's shape is [input channels, kernel height, kernel width, output channels / groups].
    """
    window = ops.Window(vertical.window_axis, horizontal.window_axis)
    phase_count = len(vertical.taps) * len(horizontal.taps)
    pixels = (image.shape[0], window.vertical.output_size, window.horizontal.output_size)
    group_channels = weight.shape[3]
    shape = (*pixels, phase_count * groups * group_channels)
    if not window.kernel_size:  # No tap reaches these phases, so they hold only the bias.
        return ops.Broadcast(shape)(ops.Concat(0)(*[bias] * phase_count))

    for axis, phases in ((2, horizontal), (1, vertical)):
        weight = ops.Gather(axis)(weight, constant(phases.taps, INT64))
    grouped = ops.Reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))(weight)
    # To [group, vertical phase, horizontal phase, output channel, kernel row, kernel column, input channel].
    transposed = ops.Transpose((0, 2, 4, 6, 3, 5, 1))(grouped)
    filters = ops.Reshape((shape[3], *transposed.shape[4:]))(transposed)
    biases = ops.Reshape(shape[3:])(ops.Concat(1)(*[ops.Reshape((groups, 1, group_channels))(bias)] * phase_count))
    by_group = ops.Conv(window=window, groups=groups)(image, filters, biases, name=name)
    if groups == 1 or phase_count == 1:
        return by_group
    return ops.Reshape(shape)(
        ops.Transpose((0, 1, 2, 4, 3, 5))(ops.Reshape((*pixels, groups, phase_count, group_channels))(by_group))
    )
