"""Winograd convolution in float32, which takes fewer multiplications than a direct one for a small window.

The result is computed in tiles: F(4x4, 3x3), for example, gives 4x4 results from 6x6 inputs. A task takes one block of
tiles and one panel of output channels through three stages:

- The input transform evaluates each tile of inputs at a grid of points. The filters were transformed at compile time.
- For each point, a GEMM multiplies the tiles' transformed channels by the transformed filters.
- The output transform interpolates each tile's results from its sums at all the points, and applies the epilogue.

A window of one row has tiles of one row. A dilated window has tiles whose pixels are as far apart as its taps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch, split_range
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.kernels.microkernel import Tiling
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT64,
    Index,
    Pointer,
    Value,
    const,
    deferred_stores,
    fma,
    index,
    local_array,
    loop,
    select,
    smaller,
    vector_loop,
    when,
)
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import Array, Dim, Shape, ops
from palmtop.graph.dims import ceil_div, fixed, product, round_up

POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
"""The interpolation points for each size of input tile, apart from the last, which is infinity. Points that are nearly
reciprocals of each other keep the rounding error small."""


class WinogradAxis(NamedTuple):
    """A tile's extent along one axis of the image."""

    window: ops.WindowAxis
    input_size: int  # the inputs in a tile, which is also the number of points

    @property
    def output_size(self) -> int:
        """The results in a tile."""
        return self.input_size - self.window.kernel_size + 1

    @property
    def tile_count(self) -> Dim:
        return ceil_div(self.window.output_size, self.output_size * self.window.dilation) * self.window.dilation

    @property
    def first_new_input(self) -> Dim:
        """The offset from a tile's first result to its first input that the tile before did not read."""
        return (self.window.kernel_size - 1) * self.window.dilation - self.window.pad_before

    def first_result(self, tile: Index) -> Value:
        """The position of a tile's first result. In a dilated window, `dilation` successive tiles interleave."""
        dilation = self.window.dilation
        return index(tile) // dilation * (self.output_size * dilation) + index(tile) % dilation


class WinogradTile(NamedTuple):
    vertical: WinogradAxis
    horizontal: WinogradAxis

    @staticmethod
    def of(window: ops.Window, input_size: int) -> "WinogradTile":
        return WinogradTile(*(WinogradAxis(axis, input_size if axis.kernel_size > 1 else 1) for axis in window))

    @property
    def points(self) -> int:
        return self.vertical.input_size * self.horizontal.input_size

    @property
    def direct_multiplies(self) -> int:
        """What a direct convolution takes for a tile, where this method takes one multiplication a point."""
        return math.prod(axis.output_size * axis.window.kernel_size for axis in self)

    def transform_filters(self, weight: Array) -> Array:
        """Returns the transformed filters as a matrix, [output channel][point * input channels + input channel]."""
        filters = np.kron(*(_matrices(axis.input_size, axis.window.kernel_size).filters for axis in self))
        points = filters @ weight.reshape(len(weight), -1, weight.shape[-1])
        return np.asarray(points, np.float32).reshape(len(weight), -1)


class _Matrices(NamedTuple):
    """The three transforms along one axis, which the literature calls B.T, G and A.T."""

    inputs: Array
    filters: Array
    results: Array


@cache
def _matrices(input_size: int, kernel_size: int) -> _Matrices:
    """Builds the transforms by the Toom-Cook construction."""
    points = np.array(POINTS[input_size], np.float64)
    output_size = input_size - kernel_size + 1
    others = [polyfromroots(np.delete(points, i)) for i in range(len(points))]
    inputs = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    weights = np.array([polyval(point, row) for point, row in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, kernel_size, increasing=True) / weights[:, None], np.eye(kernel_size)[-1]])
    results = np.vstack([np.vander(points, output_size, increasing=True), np.eye(output_size)[-1]]).T
    return _Matrices(inputs, filters, results)


@dataclass(frozen=True)
class Winograd(Kernel):
    """Operands: those of the epilogue, the NHWC image, and the transformed filters, packed into panels.

    The tiles are the rows of the GEMM, and `tiling.block_steps` is the number of input channels in a group.
    """

    tiling: Tiling
    winograd_tile: WinogradTile
    groups: int
    source: Layout
    epilogue: Epilogue

    @property
    def tile_grid(self) -> Shape:
        """The number of tiles along the batch, the height and the width."""
        vertical, horizontal = self.winograd_tile
        return self.epilogue.result.shape[0], vertical.tile_count, horizontal.tile_count

    @property
    def grid(self) -> Shape:
        panels = ceil_div(self.epilogue.result.shape[3] // self.groups, self.tiling.tile.columns)
        return self.tiling.row_blocks(product(self.tile_grid)), self.groups, panels

    @property
    def transformed(self) -> Layout:
        """The layout of a block's transformed inputs in scratch, as [tile][point][channel]."""
        return Layout.spaced(FLOAT32, (self.tiling.block_rows, self.winograd_tile.points * self.channel_stride))

    @property
    def channel_stride(self) -> int:
        """The input channels of a group, padded to whole vectors."""
        return fixed(round_up(self.tiling.block_steps, self.tiling.tile.isa.lanes))

    @property
    def channels_ahead(self) -> int:
        """How many channels of the next block's inputs each panel's task prefetches."""
        return fixed(round_up(ceil_div(self.tiling.block_steps, self.grid[2]), ALIGNMENT // FLOAT32.itemsize))

    @property
    def sums_stride(self) -> int:
        """The distance from one point's sums to the next's. An extra vector keeps them out of the same cache sets."""
        return self.tiling.block_rows * self.tiling.tile.columns + self.tiling.tile.isa.lanes

    @property
    def scratch(self) -> Scratch:
        return {
            "transformed": (FLOAT32, self.tiling.block_rows * self.transformed.strides[0]),
            "sums": (FLOAT32, self.winograd_tile.points * self.sums_stride),
            "zeros": (FLOAT32, self.channel_stride + self.tiling.tile.columns),
            "results": (INT64, self.tiling.block_rows),
            "next inputs": (INT64, self.tiling.block_rows),
            "half transformed": (FLOAT32, self.winograd_tile.points * self.tiling.tile.isa.lanes),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, filters = operands
        tile, channels = self.tiling.tile, self.tiling.block_steps
        points = self.winograd_tile.points
        transformed, sums, zeros = (self.scratch_array(frame, name) for name in ("transformed", "sums", "zeros"))
        tile_stride = frame.size(self.transformed.strides[0])
        block, group, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(product(self.tile_grid)), frame.size(self.grid[0]), block)
        image = frame.at(source, self.source, [0, 0, 0, group * channels])
        result = self.epilogue.result

        # The input transform, once for all the panels.
        with when(frame.starts_block(task, panel)):
            for position in loop(0, self.channel_stride + tile.columns, frame.isa.lanes):
                (zeros + position).store(const(0, FLOAT32, frame.isa.lanes))
            for number, coordinates in frame.loop_over(first, end, self.tile_grid):
                self._transform_input(frame, image, coordinates, transformed + (number - first) * tile_stride)

        # The GEMMs. A panel has a row of biases, and then a row for each point and input channel.
        panels = frame.size(self.grid[2])
        weights = Matrix(filters, tile.columns).below((group * panels + panel) * (1 + points * channels))
        columns = frame.size(result.shape[3]) // self.groups
        width = smaller(columns - panel * tile.columns, tile.columns)
        column = group * columns + panel * tile.columns
        upcoming = frame.at(image, self.source, [0, *(frame.size(axis.first_new_input) for axis in self.winograd_tile)])
        upcoming += panel * self.channels_ahead
        self._record_corners(frame, "results", results[0].cast(result.dtype) + column, result, first, end)
        self._record_corners(frame, "next inputs", upcoming, self.source, end, end + (end - first))
        for point in loop(0, points):
            left = Matrix(transformed + point * self.channel_stride, tile_stride)
            right, ahead = (weights.below(1 + number * channels) for number in (point, point + 1))
            point_sums = Matrix(sums + point * self.sums_stride, tile.columns)
            initial = Matrix(zeros, 0)
            for rows in self.tiling.multiply(end - first, channels, left, right.pointer, initial, point_sums, ahead):
                self._prefetch(frame, "results", result, tile.columns, point, *rows)
                self._prefetch(frame, "next inputs", self.source, self.channels_ahead, points - 1 - point, *rows)

        # The output transform.
        for number, coordinates in frame.loop_over(first, end, self.tile_grid):
            for offset, count in vector_loop(width, frame.isa.lanes):
                bias = (weights.pointer.cast(FLOAT32) + offset).load(frame.isa.lanes)
                tile_sums = sums + (number - first) * tile.columns + offset
                self._transform_output(frame, results, coordinates, tile_sums, bias, column + offset, count)

    def _record_corners(
        self, frame: Frame, name: str, image: Pointer, layout: Layout, first: Value, end: Value
    ) -> None:
        """Writes the address of each of these tiles in an image to a scratch array, for `_prefetch`."""
        for number, (batch, *coordinates) in frame.loop_over(first, end, self.tile_grid):
            corner = [axis.first_result(i) for axis, i in zip(self.winograd_tile, coordinates, strict=True)]
            self.scratch_array(frame, name)[number - first] = frame.at(image, layout, [batch, *corner]).address

    def _prefetch(
        self, frame: Frame, name: str, layout: Layout, channels: int, pixel: Value, top: Value, height: Value
    ) -> None:
        """Prefetches one pixel of each Winograd tile that a call of the micro-kernel has just covered.

        Otherwise the transforms would spend half their time waiting for a large image. The prefetches are spread over
        the GEMMs, since a core that is asked for many lines at once stalls just as long.
        """
        vertical, horizontal = self.winograd_tile
        with when(pixel < vertical.output_size * horizontal.output_size):
            y = pixel // horizontal.output_size * vertical.window.dilation
            x = pixel % horizontal.output_size * horizontal.window.dilation
            for number in loop(top, top + height):
                start = frame.at(Pointer.at(self.scratch_array(frame, name)[number]), layout, [0, y, x])
                for channel in range(0, channels, ALIGNMENT // layout.dtype.itemsize):
                    (start + channel).prefetch(level=1)

    def _transform_input(self, frame: Frame, source: Pointer, coordinates: list[Index], target: Pointer) -> None:
        """Transforms the tile of inputs at these coordinates into `target`.

        A pixel in the padding is read from a row of zeros.
        """
        vertical, horizontal = self.winograd_tile
        lanes = frame.isa.lanes
        zeros = self.scratch_array(frame, "zeros")
        top, left = (
            axis.first_result(i) - frame.size(axis.window.pad_before)
            for i, axis in zip(coordinates[1:], self.winograd_tile, strict=True)
        )
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        pixels = local_array(INT64, self.winograd_tile.points)
        for i in loop(0, vertical.input_size):
            for j in range(horizontal.input_size):
                y, x = top + i * vertical.window.dilation, left + j * horizontal.window.dilation
                is_in_image = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = frame.at(source, self.source, [coordinates[0], y, x])
                pixels[i * horizontal.input_size + j] = select(is_in_image, pixel.address, zeros.address)

        matrices = [_matrices(axis.input_size, axis.window.kernel_size).inputs for axis in self.winograd_tile]
        for channel, count in vector_loop(self.tiling.block_steps, lanes):

            def load(number: Index, channel: Index = channel, count: Index | None = count) -> Value:
                return (Pointer.at(pixels[number], FLOAT32) + channel).load(lanes, count)

            for i, j, value in self._transform(frame, matrices, load, vertical.input_size):
                (target + (i * horizontal.input_size + j) * self.channel_stride + channel).store(value)

    def _transform_output(
        self,
        frame: Frame,
        results: Sequence[Pointer],
        coordinates: list[Index],
        sums: Pointer,
        bias: Value,
        column: Index,
        count: Index | None,
    ) -> None:
        """Transforms one vector of channels of a tile's sums, and stores the results through the epilogue."""
        vertical, horizontal = self.winograd_tile
        matrices = [_matrices(axis.input_size, axis.window.kernel_size).results for axis in self.winograd_tile]
        height, width = (frame.size(dim) for dim in self.epilogue.result.shape[1:3])
        top, left = (axis.first_result(i) for i, axis in zip(coordinates[1:], self.winograd_tile, strict=True))

        def load(point: Index) -> Value:
            return (sums + point * self.sums_stride).load(frame.isa.lanes)

        dilation = vertical.window.dilation
        rows = smaller((height - top + (dilation - 1)) // dilation, vertical.output_size)  # those inside the result
        for i, j, value in self._transform(frame, matrices, load, rows):
            y, x = top + i * vertical.window.dilation, left + j * horizontal.window.dilation
            with when(x < width):
                cursors = self.epilogue.cursors(frame, results, (coordinates[0] * height + y) * width + x, column)
                self.epilogue.store(frame, cursors, 0, value + bias, count)

    def _transform(
        self, frame: Frame, matrices: Sequence[Array], load: Callable[[Index], Value], rows: Index
    ) -> Iterator[tuple[Value, int, Value]]:
        """Yields the row, column and value of each element in the first `rows` of `vertical @ tile @ horizontal.T`.

        `load` gives the tile's elements by their row-major index.
        """
        vertical, horizontal = matrices
        height, width = vertical.shape[1], horizontal.shape[1]
        isa, lanes = frame.isa, frame.isa.lanes
        half_transformed = self.scratch_array(frame, "half transformed")
        unroll = min(2 if isa.in_order else 1, width)
        for first in loop(0, width, unroll):
            with deferred_stores():
                for column in (first + offset for offset in range(unroll)):
                    values = _multiply_matrix(vertical, [load(i * width + column) for i in range(height)])
                    for i, value in enumerate(values):
                        (half_transformed + (i * width + column) * lanes).store(value)

        def finish(row: Value) -> Iterator[tuple[Value, int, Value]]:
            values = [(half_transformed + (row * width + j) * lanes).load(lanes) for j in range(width)]
            return ((row, j, value) for j, value in enumerate(_multiply_matrix(horizontal, values)))

        if isa.in_order and isinstance(rows, int) and rows > 1:  # the input transform, whose stores have no branch
            for first in loop(0, rows, 2):
                with deferred_stores():
                    yield from finish(first)
                    yield from finish(first + 1)
        else:
            for row in loop(0, rows):
                yield from finish(row)


def _multiply_matrix(matrix: Array, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`, for one of the transforms.

    The rows or columns for the points p and -p differ only in signs, so they share their sums and differences.
    """
    if len(values) == 1:
        return list(values)
    pairs = range(1, len(values) - 1, 2)
    if len(matrix) < len(values):  # the output transform, whose columns come in pairs
        for_even_rows = [values[0], *(values[i] + values[i + 1] for i in pairs), values[-1]]
        for_odd_rows = [values[0], *(values[i] - values[i + 1] for i in pairs), values[-1]]
        return [
            _linear_combination(row[[0, *pairs, -1]], for_odd_rows if i % 2 else for_even_rows)
            for i, row in enumerate(matrix)
        ]
    results = [_linear_combination(matrix[0], values)]
    for i in pairs:
        even_part = _linear_combination((matrix[i] + matrix[i + 1]) / 2, values)
        odd_part = _linear_combination((matrix[i] - matrix[i + 1]) / 2, values)
        results += [even_part + odd_part, even_part - odd_part]
    return [*results, _linear_combination(matrix[-1], values)]


def _linear_combination(factors: Array, values: Sequence[Value]) -> Value:
    """Skips the factors that are zero, and starts from one that is 1 if there is any, to save a multiplication."""
    terms = [(factor, x) for factor, x in zip(factors, values, strict=True) if abs(factor) > 1e-9]
    (factor, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = first if factor == 1 else first * factor
    for factor, x in rest:
        if factor == 1:
            total += x
        elif factor == -1:
            total -= x
        else:
            total = fma(x, factor, total)
    return total
