"""Convolution by a small window, in float32, with fewer multiplications, by Winograd's method.

Results come in squares. The inputs of a square and each filter are evaluated as polynomials at a grid of points,
multiplied point by point, which over all channels is one matrix product a point, and interpolated back.
A window of one row has squares of one row. A dilated one has squares whose pixels are as far apart as its taps.
"""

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
"""By their number, with infinity, which is the last. Near-reciprocal points keep the rounding error small."""


class Axis(NamedTuple):
    """One direction of a square."""

    window: ops.WindowAxis
    input_size: int  # of its inputs

    @property
    def output_size(self) -> int:
        """Of its results."""
        return self.input_size - self.window.kernel_size + 1

    @property
    def tile_count(self) -> Dim:
        return ceil_div(self.window.output_size, self.output_size * self.window.dilation) * self.window.dilation

    @property
    def first_new_input(self) -> Dim:
        """Of those that the square before did not read, counted from the first result."""
        return (self.window.kernel_size - 1) * self.window.dilation - self.window.pad_before

    def first_result(self, square: Index) -> Value:
        apart = self.window.dilation
        return index(square) // apart * (self.output_size * apart) + index(square) % apart


class WinogradTile(NamedTuple):
    down: Axis
    across: Axis

    @staticmethod
    def of(window: ops.Window, span: int) -> "WinogradTile":
        return WinogradTile(*(Axis(slide, span if slide.kernel_size > 1 else 1) for slide in window))

    @property
    def points(self) -> int:
        return self.down.input_size * self.across.input_size

    @property
    def direct_multiplies(self) -> int:
        """The multiplications that those at its points replace."""
        return (
            self.down.output_size
            * self.down.window.kernel_size
            * self.across.output_size
            * self.across.window.kernel_size
        )

    def transform_filters(self, weight: Array) -> Array:
        """[column][point by point, channel by channel]"""
        filters = np.kron(*(_matrices(axis.input_size, axis.window.kernel_size).filters for axis in self))
        points = filters @ weight.reshape(len(weight), -1, weight.shape[-1])
        return np.asarray(points, np.float32).reshape(len(weight), -1)


class _Matrices(NamedTuple):
    inputs: Array
    filters: Array
    results: Array


@cache
def _matrices(span: int, taps: int) -> _Matrices:
    """Those of Toom and Cook, along one axis."""
    points, side = np.array(POINTS[span], np.float64), span - taps + 1
    others = [polyfromroots(np.delete(points, i)) for i in range(len(points))]
    inputs = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    weights = np.array([polyval(point, row) for point, row in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, taps, increasing=True) / weights[:, None], np.eye(taps)[-1]])
    return _Matrices(inputs, filters, np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T)


@dataclass(frozen=True)
class Winograd(Kernel):
    """A task takes a block of squares through one panel. Operands: those of the epilogue, the image, the filters."""

    tiling: Tiling
    square: WinogradTile
    groups: int
    source: Layout
    epilogue: Epilogue

    @property
    def squares(self) -> Shape:
        return self.epilogue.result.shape[0], self.square.down.tile_count, self.square.across.tile_count

    @property
    def grid(self) -> Shape:
        panels = ceil_div(self.epilogue.result.shape[3] // self.groups, self.tiling.tile.columns)
        return self.tiling.row_blocks(product(self.squares)), self.groups, panels

    @property
    def evaluated(self) -> Layout:
        """[square][point][channel]"""
        return Layout.spaced(FLOAT32, (self.tiling.block_rows, self.square.points * self.channel_stride))

    @property
    def channel_stride(self) -> int:
        return self.tiling.block_steps + -self.tiling.block_steps % self.tiling.tile.isa.lanes

    @property
    def channels_ahead(self) -> int:
        """Of the next block's inputs, that each panel's task prefetches."""
        return fixed(round_up(ceil_div(self.tiling.block_steps, self.grid[2]), ALIGNMENT // FLOAT32.itemsize))

    @property
    def sums_stride(self) -> int:
        """From one point's sums to the next's: an odd number of vectors."""
        return self.tiling.block_rows * self.tiling.tile.columns + self.tiling.tile.isa.lanes

    @property
    def scratch(self) -> Scratch:
        return {
            "evaluated": (FLOAT32, self.tiling.block_rows * self.evaluated.strides[0]),
            "sums": (FLOAT32, self.square.points * self.sums_stride),
            "zeros": (FLOAT32, self.channel_stride + self.tiling.tile.columns),
            "results": (INT64, self.tiling.block_rows),
            "next inputs": (INT64, self.tiling.block_rows),
            "halfway": (FLOAT32, self.square.points * self.tiling.tile.isa.lanes),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, filters = operands
        tile, channels, points = self.tiling.tile, self.tiling.block_steps, self.square.points
        evaluated, sums, zeros = (self.scratch_array(frame, name) for name in ("evaluated", "sums", "zeros"))
        square_stride = frame.size(self.evaluated.strides[0])
        block, group, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(product(self.squares)), frame.size(self.grid[0]), block)
        image, result = frame.at(source, self.source, [0, 0, 0, group * channels]), self.epilogue.result

        with when(frame.starts_block(task, panel)):
            for position in loop(0, self.channel_stride + tile.columns, frame.isa.lanes):
                (zeros + position).store(const(0, FLOAT32, frame.isa.lanes))
            for square, place in frame.loop_over(first, end, self.squares):
                self._evaluate(frame, image, place, evaluated + (square - first) * square_stride)

        panels = frame.size(self.grid[2])
        weights = Matrix(filters, tile.columns).below((group * panels + panel) * (1 + points * channels))
        columns = frame.size(result.shape[3]) // self.groups
        width, column = smaller(columns - panel * tile.columns, tile.columns), group * columns + panel * tile.columns
        upcoming = frame.at(image, self.source, [0, *(frame.size(axis.first_new_input) for axis in self.square)])
        upcoming += panel * self.channels_ahead
        self._note_corners(frame, "results", results[0].cast(result.dtype) + column, result, first, end)
        self._note_corners(frame, "next inputs", upcoming, self.source, end, end + (end - first))
        for point in loop(0, points):
            left = Matrix(evaluated + point * self.channel_stride, square_stride)
            right, ahead = (weights.below(1 + number * channels) for number in (point, point + 1))
            here = Matrix(sums + point * self.sums_stride, tile.columns)
            for done in self.tiling.multiply(end - first, channels, left, right.pointer, Matrix(zeros, 0), here, ahead):
                self._prefetch(frame, "results", result, tile.columns, point, *done)
                self._prefetch(frame, "next inputs", self.source, self.channels_ahead, points - 1 - point, *done)

        for square, place in frame.loop_over(first, end, self.squares):
            for offset, count in vector_loop(width, frame.isa.lanes):
                bias = (weights.pointer.cast(FLOAT32) + offset).load(frame.isa.lanes)
                here_sums = sums + (square - first) * tile.columns + offset
                self._interpolate(frame, results, place, here_sums, bias, column + offset, count)

    def _note_corners(self, frame: Frame, name: str, image: Pointer, layout: Layout, first: Value, end: Value) -> None:
        """Where these squares lie in an image, for `_prefetch`."""
        for square, (batch, *place) in frame.loop_over(first, end, self.squares):
            corner = [axis.first_result(i) for axis, i in zip(self.square, place, strict=True)]
            self.scratch_array(frame, name)[square - first] = frame.at(image, layout, [batch, *corner]).address

    def _prefetch(
        self, frame: Frame, name: str, layout: Layout, channels: int, pixel: Value, top: Value, height: Value
    ) -> None:
        """One pixel in each of a tile's squares. The transforms would spend half their time waiting for a large image,
        and a core that is asked for more lines at once waits just as long.
        """
        down, across = self.square
        with when(pixel < down.output_size * across.output_size):
            place: list[Index] = [
                0,
                pixel // across.output_size * down.window.dilation,
                pixel % across.output_size * across.window.dilation,
            ]
            for square in loop(top, top + height):
                start = frame.at(Pointer.at(self.scratch_array(frame, name)[square]), layout, place)
                for channel in range(0, channels, ALIGNMENT // layout.dtype.itemsize):
                    (start + channel).prefetch(level=1)

    def _evaluate(self, frame: Frame, source: Pointer, place: list[Index], target: Pointer) -> None:
        (down, across), lanes, zeros = self.square, frame.isa.lanes, self.scratch_array(frame, "zeros")
        top, left = (
            x.first_result(i) - frame.size(x.window.pad_before) for i, x in zip(place[1:], self.square, strict=True)
        )
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        pixels = local_array(INT64, self.square.points)
        for i in loop(0, down.input_size):
            for j in range(across.input_size):
                y, x = top + i * down.window.dilation, left + j * across.window.dilation
                present = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = frame.at(source, self.source, [place[0], y, x])
                pixels[i * across.input_size + j] = select(present, pixel.address, zeros.address)

        matrices = [_matrices(axis.input_size, axis.window.kernel_size).inputs for axis in self.square]
        for channel, count in vector_loop(self.tiling.block_steps, lanes):

            def load(number: Index, channel: Index = channel, count: Index | None = count) -> Value:
                return (Pointer.at(pixels[number], FLOAT32) + channel).load(lanes, count)

            for i, j, value in self._transform(frame, matrices, load, down.input_size):
                (target + (i * across.input_size + j) * self.channel_stride + channel).store(value)

    def _interpolate(
        self,
        frame: Frame,
        results: Sequence[Pointer],
        place: list[Index],
        sums: Pointer,
        bias: Value,
        column: Index,
        count: Index | None,
    ) -> None:
        (down, across), matrices = (
            self.square,
            [_matrices(axis.input_size, axis.window.kernel_size).results for axis in self.square],
        )
        height, width = (frame.size(dim) for dim in self.epilogue.result.shape[1:3])
        top, left = (axis.first_result(i) for i, axis in zip(place[1:], self.square, strict=True))

        def load(point: Index) -> Value:
            return (sums + point * self.sums_stride).load(frame.isa.lanes)

        rows = smaller((height - top + (down.window.dilation - 1)) // down.window.dilation, down.output_size)
        for i, j, value in self._transform(frame, matrices, load, rows):
            y, x = top + i * down.window.dilation, left + j * across.window.dilation
            with when(x < width):
                cursors = self.epilogue.cursors(frame, results, (place[0] * height + y) * width + x, column)
                self.epilogue.store(frame, cursors, 0, value + bias, count)

    def _transform(
        self, frame: Frame, matrices: Sequence[Array], load: Callable[[Index], Value], rows: Index
    ) -> Iterator[tuple[Value, int, Value]]:
        """The first `rows` of `down @ square @ across.T`, with their places. `load` numbers the square row by row."""
        (down, across), isa, halfway = matrices, frame.isa, self.scratch_array(frame, "halfway")
        height, width, lanes = down.shape[1], across.shape[1], isa.lanes
        for first in loop(0, width, together := min(2 if isa.in_order else 1, width)):
            with deferred_stores():
                for column in (first + offset for offset in range(together)):
                    for i, value in enumerate(_apply(down, [load(i * width + column) for i in range(height)])):
                        (halfway + (i * width + column) * lanes).store(value)

        def finish(row: Value) -> Iterator[tuple[Value, int, Value]]:
            values = _apply(across, [(halfway + (row * width + j) * lanes).load(lanes) for j in range(width)])
            return ((row, j, value) for j, value in enumerate(values))

        if isa.in_order and isinstance(rows, int) and rows > 1:  # all of them, which are stored with no branch
            for first in loop(0, rows, 2):
                with deferred_stores():
                    yield from finish(first)
                    yield from finish(first + 1)
        else:
            for row in loop(0, rows):
                yield from finish(row)


def _apply(matrix: Array, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. Rows and columns for the points p and -p differ only in signs, so they share their sums."""

    def combine(row: Array, terms: Sequence[Value]) -> Value:
        (factor, total), *rest = sorted(
            ((c, x) for c, x in zip(row, terms, strict=True) if abs(c) > 1e-9), key=lambda t: t[0] != 1
        )
        total = total if factor == 1 else total * factor
        for factor, x in rest:
            total = total + x if factor == 1 else total - x if factor == -1 else fma(x, factor, total)
        return total

    if len(values) == 1:
        return list(values)
    pairs = range(1, len(values) - 1, 2)
    if len(matrix) < len(values):  # interpolating: columns come in pairs
        both = [
            [
                values[0],
                *(values[i] + values[i + 1] if odd == 0 else values[i] - values[i + 1] for i in pairs),
                values[-1],
            ]
            for odd in (0, 1)
        ]
        return [combine(row[[0, *pairs, -1]], both[i % 2]) for i, row in enumerate(matrix)]
    results = [combine(matrix[0], values)]
    for i in pairs:
        shared, opposed = (combine((matrix[i] + sign * matrix[i + 1]) / 2, values) for sign in (1, -1))
        results += [shared + opposed, shared - opposed]
    return [*results, combine(matrix[-1], values)]
