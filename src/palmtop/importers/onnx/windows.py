"""ONNX's channels-first images and window attributes, as the channels-last images and windows of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import Dim, DType, Node, constant, dims, ops
from palmtop.graph.limits import MAX_WINDOW
from palmtop.graph.node import require
from palmtop.importers.onnx.registry import as_size


def as_image(x: Node) -> Node:
    """[batch, channels, *space] as [batch, height, width, channels]. Weights are laid out alike."""
    require(x.rank > 2, f"{list(x.shape)} has no spatial axis")
    if x.rank > 4:
        raise UnsupportedError("windows of more than two dimensions are not supported")
    turned = ops.Transpose((0, *range(2, x.rank), 1))(x)
    return turned if x.rank == 4 else ops.Reshape((x.shape[0], 1, *turned.shape[1:]))(turned)


def from_image(image: Node, rank: int) -> Node:
    turned = image if rank == 4 else ops.Reshape((image.shape[0], *image.shape[2:]))(image)
    return ops.Transpose((0, rank - 1, *range(1, rank - 1)))(turned)


def fixed(sizes: Sequence[Dim]) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError(f"it needs fixed sizes and is given {list(sizes)}")
    return [size for size in sizes if isinstance(size, int)]


def zeros(shape: Sequence[Dim], dtype: DType) -> Node:
    """A constant, so that a weight joined to it is one too. It takes no memory."""
    return constant(np.broadcast_to(np.zeros((), dtype), fixed(shape)))


@dataclass(frozen=True)
class Axis:
    """The attributes of a window along one axis."""

    kernel_size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    auto_pad: str = "NOTSET"

    @property
    def span(self) -> int:
        return (self.kernel_size - 1) * self.dilation + 1

    def split(self, total: Dim) -> tuple[Dim, Dim]:
        """Padding shared between the two ends."""
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before

    def pads(self, length: Dim) -> tuple[Dim, Dim]:
        if not self.auto_pad.startswith("SAME"):
            return self.before, self.after
        return self.split(dims.maximum((dims.ceil_div(length, self.stride) - 1) * self.stride + self.span - length, 0))

    def slide(self, length: Dim, ceil_mode: int = 0) -> ops.WindowAxis:
        before, after = self.pads(length)
        room = length + before + after - self.span
        if self.auto_pad.startswith("SAME"):
            output_size = dims.ceil_div(length, self.stride)
        elif ceil_mode:  # a last place that would start beyond the image is dropped
            output_size = dims.minimum(dims.ceil_div(room, self.stride), (length + before - 1) // self.stride) + 1
        else:
            output_size = room // self.stride + 1
        require(not dims.at_most(output_size, 0), f"a window of {self.span} does not fit a length of {length}")
        return ops.WindowAxis(as_size(output_size - 1) + 1, self.kernel_size, self.stride, self.dilation, before)


def window_axes(
    kernel_shape: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    """Down and across. A signal does not slide down."""
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {auto_pad!r}")
    count = len(kernel_shape)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * count
    steps = (fixed(kernel_shape), strides or [1] * count, dilations or [1] * count)
    require(min(map(min, steps)) > 0 and min(pads) >= 0, "a window's sizes must be positive")
    if (largest := max(*pads, *map(max, steps))) > MAX_WINDOW:
        raise UnsupportedError(f"its window has a size, step or padding of {largest}, and the limit is {MAX_WINDOW}")
    axes = [Axis(*values, auto_pad) for values in zip(*steps, pads[:count], pads[count:], strict=True)]
    return [Axis()] * (2 - count) + axes


def window_over(image: Node, axes: Sequence[Axis], ceil_mode: int = 0) -> ops.Window:
    return ops.Window(*(axis.slide(length, ceil_mode) for axis, length in zip(axes, image.shape[1:3], strict=True)))
