"""Ops that slide a window over images of shape [batch, height, width, channels]. A signal is an image one row high."""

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
    """Along one axis, tap `t` of place `p` reads position `p * stride + t * dilation - before`.

    Positions outside the image are padding, so the padding after it need not be stated.
    """

    output_size: Dim
    kernel_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: Dim = 0

    def input_span(self, output_size: Any) -> Any:
        """The positions that so many places read. It may be a number, a dimension or a generated value."""
        return (output_size - 1) * self.stride + (self.kernel_size - 1) * self.dilation + 1

    def pad_after(self, length: Dim) -> Dim:
        return dims.maximum(self.input_span(self.output_size) - self.pad_before - length, 0)


class Window(NamedTuple):
    vertical: WindowAxis
    horizontal: WindowAxis

    @property
    def kernel_size(self) -> int:
        return self.vertical.kernel_size * self.horizontal.kernel_size

    def result_shape(self, x: Node, channels: Dim) -> Shape:
        require(x.rank == 4, f"a window slides over four axes, not {list(x.shape)}")
        require(all(min(slide[1:4]) > 0 for slide in self), "a window's size, stride and dilation must be positive")
        return x.shape[0], self.vertical.output_size, self.horizontal.output_size, channels

    def arrays(self, x: Array, sizes: Sizes, padding: float) -> Iterator[Array]:
        """What each tap reads, row by row."""
        pads = [
            dims.concrete((slide.pad_before, slide.pad_after(length)), sizes)
            for slide, length in zip(self, x.shape[1:3], strict=True)
        ]
        padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=padding)
        down, across = (np.arange(dims.evaluate(slide.output_size, sizes)) * slide.stride for slide in self)
        for i, j in itertools.product(range(self.vertical.kernel_size), range(self.horizontal.kernel_size)):
            yield padded[:, down[:, None] + i * self.vertical.dilation, across + j * self.horizontal.dilation]

    def nodes(self, x: Node, padding: float) -> list[Node]:
        """`arrays`, as slices of a padded node."""
        kernel_size = [x]
        for axis, slide in enumerate(self, 1):
            padded = [
                pad(tap, axis, slide.pad_before, slide.pad_after(x.shape[axis]), constant(padding, x.dtype))
                for tap in kernel_size
            ]
            starts = range(0, slide.kernel_size * slide.dilation, slide.dilation)
            kernel_size = [
                Slice(axis, start, slide.output_size, slide.stride)(tap) for tap in padded for start in starts
            ]
        return kernel_size


def pad(x: Node, axis: int, before: Dim, after: Dim, value: Node) -> Node:
    """`x` between two borders of a scalar."""
    first, last = ([Broadcast(with_axis(x.shape, axis, size))(value)] * (size != 0) for size in (before, after))
    return Concat(axis)(*first, x, *last) if first or last else x


@dataclass(frozen=True)
class Pool(Op):
    """Folds each window with `add` or `maximum`. Padding counts for nothing."""

    combine: Elementwise
    window: Window

    @property
    def attribute_dims(self) -> Shape:
        return tuple(slide.pad_before for slide in self.window)

    def padding(self, dtype: DType) -> float:
        return Reduce(self.combine, ()).identity(dtype)

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (x,) = inputs
        require(x.dtype.kind in self.combine.dtype_kinds, f"cannot pool {x.dtype}")
        return x.dtype, self.window.result_shape(x, x.shape[-1])

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        return reduce(self.combine.function, self.window.arrays(inputs[0], sizes, self.padding(inputs[0].dtype)))

    def cost(self, node: Node) -> Dim:
        return node.size * self.window.kernel_size

    def decompose(self, *inputs: Node) -> Node:
        return reduce(self.combine, self.window.nodes(inputs[0], self.padding(inputs[0].dtype)))


@dataclass(frozen=True, kw_only=True)
class Conv(WeightedLayer):
    """A layer whose weight is [channels out, taps down, taps across, channels in / groups], and need not be constant.

    Padding reads as `padding`, which for a quantised image is its zero point.
    """

    window: Window
    groups: int = 1
    padding: int = 0

    @property
    def attribute_dims(self) -> Shape:
        return tuple(slide.pad_before for slide in self.window)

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
        for tap, matrices in zip(self.window.arrays(x, sizes, self.padding), filters, strict=True):
            total = total + tap.reshape(-1, self.groups, weight.shape[3]).swapaxes(0, 1) @ matrices
        return total.swapaxes(0, 1).reshape(*tap.shape[:3], len(weight))

    def decompose_product(self, x: Node, weight: Node) -> Node:
        shape, (columns, *_, depth) = self.product_shape(x, weight), weight.shape
        grouped = Reshape((dims.product(shape[:3]), self.groups, depth))
        patches = Concat(2)(*map(grouped, self.window.nodes(x, self.padding)))
        filters = Reshape((self.groups, columns // self.groups, self.window.kernel_size * depth))(weight)
        return Reshape(shape)(
            Transpose((1, 0, 2))(matmul(Transpose((1, 0, 2))(patches), Transpose((0, 2, 1))(filters)))
        )
