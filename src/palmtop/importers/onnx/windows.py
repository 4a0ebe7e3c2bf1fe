"""Converts ONNX's channels-first images and window attributes to the graph's channels-last images and windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import Dim, DType, Node, constant, dims, ops
from palmtop.graph.limits import MAX_WINDOW
from palmtop.graph.node import require
from palmtop.importers.onnx.registry import as_size


def as_image(x: Node) -> Node:
    """Convert [batch, channels, *spatial axes] to [batch, height, width, channels]. It works for weights too."""
    require(x.rank > 2, f"{list(x.shape)} has no spatial axis")
    if x.rank > 4:
        raise UnsupportedError("windows of more than two dimensions are not supported")
    transposed = ops.Transpose((0, *range(2, x.rank), 1))(x)
    return transposed if x.rank == 4 else ops.Reshape((x.shape[0], 1, *transposed.shape[1:]))(transposed)


def from_image(image: Node, rank: int) -> Node:
    """Undo `as_image`, for an ONNX tensor of this rank."""
    transposed = image if rank == 4 else ops.Reshape((image.shape[0], *image.shape[2:]))(image)
    return ops.Transpose((0, rank - 1, *range(1, rank - 1)))(transposed)


def require_fixed(sizes: Sequence[Dim]) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError(f"it needs fixed sizes and is given {list(sizes)}")
    return [size for size in sizes if isinstance(size, int)]


def zeros(shape: Sequence[Dim], dtype: DType) -> Node:
    """A constant of zeros that takes no memory. Unlike a `Broadcast`, it can be folded with a weight."""
    return constant(np.broadcast_to(np.zeros((), dtype), require_fixed(shape)))


@dataclass(frozen=True)
class AxisAttributes:
    """ONNX's attributes of a convolution or pool, for one spatial axis."""

    kernel_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    auto_pad: str = "NOTSET"

    @property
    def span(self) -> int:
        """The length of input that one position of the window covers."""
        return (self.kernel_size - 1) * self.dilation + 1

    def split_padding(self, total: Dim) -> tuple[Dim, Dim]:
        """Divide padding between the start and the end. `auto_pad` says which gets the odd element."""
        pad_before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return pad_before, total - pad_before

    def pads(self, length: Dim) -> tuple[Dim, Dim]:
        if not self.auto_pad.startswith("SAME"):
            return self.pad_before, self.pad_after
        needed = (dims.ceil_div(length, self.stride) - 1) * self.stride + self.span
        return self.split_padding(dims.maximum(needed - length, 0))

    def over(self, length: Dim, ceil_mode: int = 0) -> ops.WindowAxis:
        """The window that these attributes give on an axis of this length."""
        pad_before, pad_after = self.pads(length)
        slack = length + pad_before + pad_after - self.span
        if self.auto_pad.startswith("SAME"):
            output_size = dims.ceil_div(length, self.stride)
        elif ceil_mode:  # The last window is dropped if it would start beyond the image.
            output_size = dims.minimum(dims.ceil_div(slack, self.stride), (length + pad_before - 1) // self.stride) + 1
        else:
            output_size = slack // self.stride + 1
        require(not dims.at_most(output_size, 0), f"a window of {self.span} does not fit a length of {length}")
        return ops.WindowAxis(as_size(output_size - 1) + 1, self.kernel_size, self.stride, self.dilation, pad_before)


def window_axes(
    kernel_shape: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> list[AxisAttributes]:
    """Split ONNX's attributes into those of the vertical and the horizontal axis.

    For a 1-D signal, the vertical axis has a window of one element.
    """
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {auto_pad!r}")
    count = len(kernel_shape)
    if not pads or auto_pad != "NOTSET":
        pads = [0] * (2 * count)
    steps = (require_fixed(kernel_shape), strides or [1] * count, dilations or [1] * count)
    require(min(map(min, steps)) > 0 and min(pads) >= 0, "a window's sizes must be positive")
    largest = max(*pads, *map(max, steps))
    if largest > MAX_WINDOW:
        raise UnsupportedError(f"its window has a size, step or padding of {largest}, and the limit is {MAX_WINDOW}")
    axes = [AxisAttributes(*values, auto_pad) for values in zip(*steps, pads[:count], pads[count:], strict=True)]
    return [AxisAttributes()] * (2 - count) + axes


def window_over(image: Node, axes: Sequence[AxisAttributes], ceil_mode: int = 0) -> ops.Window:
    return ops.Window(*(axis.over(length, ceil_mode) for axis, length in zip(axes, image.shape[1:3], strict=True)))
