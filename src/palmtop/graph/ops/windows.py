"""Convolution and pooling, which slide a window over images of shape [batch, height, width, channels].

A 1-D signal is an image that is one row high. A "tap" is one position within the window.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from palmtop.graph import dims
from palmtop.graph.dims import Dim, Shape, Sizes
from palmtop.graph.node import Array, DType, Node, Op, constant, require, require_equal
from palmtop.graph.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose, with_axis
from palmtop.graph.ops.pointwise import Elementwise
from palmtop.graph.ops.products import WeightedLayer, matmul
from palmtop.graph.ops.reduction import Reduce


class WindowAxis(NamedTuple):
    """How a window moves along one axis.

    For output position `p`, tap `t` reads input position `p * stride + t * dilation - pad_before`. Positions outside
    the image are padding, so the padding after the image follows from `output_size` and is not stored.
    """

    output_size: Dim
    kernel_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: Dim = 0

    def input_span(self, output_size: Any) -> Any:
        """The length of padded input that this many consecutive outputs read.

        `output_size` may be a number, a symbolic dimension or a code generator's value.
        """
        return (output_size - 1) * self.stride + (self.kernel_size - 1) * self.dilation + 1

    def pad_after(self, length: Dim) -> Dim:
        """How much padding the window reads beyond the end of an input of this length."""
        return dims.maximum(self.input_span(self.output_size) - self.pad_before - length, 0)


class Window(NamedTuple):
    vertical: WindowAxis
    horizontal: WindowAxis

    @property
    def kernel_size(self) -> int:
        """The number of taps: the kernel's height times its width."""
        return self.vertical.kernel_size * self.horizontal.kernel_size

    def result_shape(self, x: Node, channels: Dim) -> Shape:
        require(x.rank == 4, f"a window slides over four axes, not {list(x.shape)}")
        is_positive = all(min(axis.kernel_size, axis.stride, axis.dilation) > 0 for axis in self)
        require(is_positive, "a window's size, stride and dilation must be positive")
        return x.shape[0], self.vertical.output_size, self.horizontal.output_size, channels

    def tap_arrays(self, x: Array, sizes: Sizes, padding: float) -> Iterator[Array]:
        """For each tap, in row-major order, the input pixels that it reads: one for each pixel of the output."""
        pads = [
            dims.concrete((axis.pad_before, axis.pad_after(length)), sizes)
            for axis, length in zip(self, x.shape[1:3], strict=True)
        ]
        padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=padding)
        rows, columns = (np.arange(dims.evaluate(axis.output_size, sizes)) * axis.stride for axis in self)
        for i, j in itertools.product(range(self.vertical.kernel_size), range(self.horizontal.kernel_size)):
            yield padded[:, rows[:, None] + i * self.vertical.dilation, columns + j * self.horizontal.dilation]

    def tap_nodes(self, x: Node, padding: float) -> list[Node]:
        """The same as `tap_arrays`, but as nodes: strided slices of the padded image."""
        taps = [x]
        for axis, along in enumerate(self, 1):
            before, after = along.pad_before, along.pad_after(x.shape[axis])
            padded = [pad(tap, axis, before, after, constant(padding, x.dtype)) for tap in taps]
            starts = range(0, along.kernel_size * along.dilation, along.dilation)
            taps = [Slice(axis, start, along.output_size, along.stride)(tap) for tap in padded for start in starts]
        return taps


def pad(x: Node, axis: int, before: Dim, after: Dim, value: Node) -> Node:
    """Pad one axis of `x` at both ends with the scalar `value`."""

    def border(width: Dim) -> Node:
        return Broadcast(with_axis(x.shape, axis, width))(value)

    parts = [x]
    if before != 0:
        parts.insert(0, border(before))
    if after != 0:
        parts.append(border(after))
    return Concat(axis)(*parts) if len(parts) > 1 else x


@dataclass(frozen=True)
class Pool(Op):
    """Sum pooling or max pooling: `combine` is `add` or `maximum`. Padding has no effect on the result."""

    combine: Elementwise
    window: Window

    @property
    def attribute_dims(self) -> Shape:
        return tuple(axis.pad_before for axis in self.window)

    def padding(self, dtype: DType) -> float:
        """The value that positions outside the image count as: the identity of `combine`."""
        return Reduce(self.combine, ()).identity(dtype)

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require(x.dtype.kind in self.combine.dtype_kinds, f"cannot pool {x.dtype}")
        return x.dtype, self.window.result_shape(x, x.shape[-1])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return reduce(self.combine.function, self.window.tap_arrays(inputs[0], sizes, self.padding(inputs[0].dtype)))

    def cost(self, node: Node) -> Dim:
        return node.size * self.window.kernel_size

    def decompose(self, *inputs: Node) -> Node:
        return reduce(self.combine, self.window.tap_nodes(inputs[0], self.padding(inputs[0].dtype)))


@dataclass(frozen=True, kw_only=True)
class Conv(WeightedLayer):
    """A 2-D convolution. Its weight need not be constant.

    The weight's shape is [output channels, kernel height, kernel width, input channels / groups].
    Positions outside the image read as `padding`, which for a quantised image is its zero point.
    """

    window: Window
    groups: int = 1
    padding: int = 0

    @property
    def attribute_dims(self) -> Shape:
        return tuple(axis.pad_before for axis in self.window)

    def product_shape(self, x: Node, weight: Node) -> Shape:
        shape = self.window.result_shape(x, weight.shape[0])
        kernel_size = (self.window.vertical.kernel_size, self.window.horizontal.kernel_size)
        require(
            weight.rank == 4 and weight.shape[1:3] == kernel_size,
            f"{list(weight.shape)} is no weight for {kernel_size} taps",
        )
        require(self.groups > 0 and weight.shape[0] % self.groups == 0, f"cannot form {self.groups} groups")
        require_equal(x.shape[3], weight.shape[3] * self.groups)
        return shape

    def multiply(self, sizes: Sizes, x: Array, weight: Array) -> Any:
        filters = weight.reshape(self.groups, -1, self.window.kernel_size, weight.shape[3]).transpose(2, 0, 3, 1)
        total: Any = 0
        for tap, matrices in zip(self.window.tap_arrays(x, sizes, self.padding), filters, strict=True):
            total = total + tap.reshape(-1, self.groups, weight.shape[3]).swapaxes(0, 1) @ matrices
        return total.swapaxes(0, 1).reshape(*tap.shape[:3], len(weight))

    def decompose_product(self, x: Node, weight: Node) -> Node:
        """Gather each window into a row (im2col), and take one matrix product for each group."""
        shape = self.product_shape(x, weight)
        out_channels, group_channels = weight.shape[0], weight.shape[3]
        grouped = Reshape((dims.product(shape[:3]), self.groups, group_channels))
        patches = Concat(2)(*map(grouped, self.window.tap_nodes(x, self.padding)))
        filter_size = self.window.kernel_size * group_channels
        filters = Reshape((self.groups, out_channels // self.groups, filter_size))(weight)
        by_group = matmul(Transpose((1, 0, 2))(patches), Transpose((0, 2, 1))(filters))
        return Reshape(shape)(Transpose((1, 0, 2))(by_group))
