"""3x3 convolution in float32 with fewer multiplications, by Winograd's method.

Results come in squares. The inputs of a square and each filter are evaluated as polynomials at a grid of points,
multiplied point by point, which over all channels is one matrix product a point, and interpolated back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch, share
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.sums import Matrix
from palmtop.backends.cpu.kernels.tile import Tiling
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT64,
    Index,
    Pointer,
    Value,
    const,
    fma,
    index,
    local_array,
    loop,
    overlapped,
    select,
    smaller,
    vectors,
    when,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Array, Shape, ops
from palmtop.graph.dims import ceil_div, product

POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""By the side of a square; infinity is the last of each. Near-reciprocal points keep the rounding error small."""


@cache
def transforms(side: int) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for inputs, filters and results, along one axis."""
    points = np.array(POINTS[side], np.float64)
    others = [polyfromroots(np.delete(points, i)) for i in range(len(points))]
    inputs = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    weights = np.array([polyval(point, row) for point, row in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / weights[:, None], np.eye(3)[-1]])
    return inputs, filters, np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T


def evaluate_filters(side: int, weight: Array) -> Array:
    """[column][point by point, channel by channel]"""
    filters = transforms(side)[1]
    points = np.kron(filters, filters) @ weight.reshape(len(weight), 9, -1)
    return np.asarray(points, np.float32).reshape(len(weight), -1)


@dataclass(frozen=True)
class Winograd(Kernel):
    """A task takes a block of squares through one panel. Operands: those of the epilogue, the image, the filters."""

    tiling: Tiling
    side: int
    window: ops.Window
    source: Layout
    epilogue: Epilogue

    @property
    def span(self) -> int:
        """The side of a square's inputs."""
        return self.side + 2

    @property
    def squares(self) -> Shape:
        batch, height, width, _ = self.epilogue.result.shape
        return batch, ceil_div(height, self.side), ceil_div(width, self.side)

    @property
    def grid(self) -> Shape:
        panels = ceil_div(self.epilogue.result.shape[3], self.tiling.tile.columns)
        return self.tiling.row_blocks(product(self.squares)), panels

    @property
    def evaluated(self) -> Layout:
        """[square][point][channel]"""
        return Layout.spaced(FLOAT32, (self.tiling.block_rows, self.span**2 * self.channel_stride))

    @property
    def channel_stride(self) -> int:
        return self.tiling.block_steps + -self.tiling.block_steps % self.tiling.tile.isa.lanes

    @property
    def sums_stride(self) -> int:
        """From one point's sums to the next's: an odd number of vectors."""
        return self.tiling.block_rows * self.tiling.tile.columns + self.tiling.tile.isa.lanes

    @property
    def scratch(self) -> Scratch:
        return {
            "evaluated": (FLOAT32, self.tiling.block_rows * self.evaluated.strides[0]),
            "sums": (FLOAT32, self.span**2 * self.sums_stride),
            "zeros": (FLOAT32, self.channel_stride + self.tiling.tile.columns),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, filters = operands
        tile, channels, points = self.tiling.tile, self.tiling.block_steps, self.span**2
        evaluated, sums, zeros = (self.array(frame, name) for name in self.scratch)
        square_stride = frame.size(self.evaluated.strides[0])
        block, panel = frame.unravel(task, self.grid)
        first, end = share(frame.size(product(self.squares)), frame.size(self.grid[0]), block)

        with when(frame.starts_block(task, panel)):
            for position in loop(0, self.channel_stride + tile.columns, frame.isa.lanes):
                (zeros + position).store(const(0, FLOAT32, frame.isa.lanes))
            for square, place in frame.positions(first, end, self.squares):
                self._evaluate(frame, source, place, evaluated + (square - first) * square_stride, zeros)

        weights = Matrix(filters, tile.columns).below(panel * (1 + points * channels))
        for point in loop(0, points):
            left = Matrix(evaluated + point * self.channel_stride, square_stride)
            right, ahead = (weights.below(1 + number * channels) for number in (point, point + 1))
            here = Matrix(sums + point * self.sums_stride, tile.columns)
            for _ in self.tiling.multiply(end - first, channels, left, right.pointer, Matrix(zeros, 0), here, ahead):
                pass

        width = smaller(frame.size(self.epilogue.result.shape[3]) - panel * tile.columns, tile.columns)
        for square, place in frame.positions(first, end, self.squares):
            for offset, count in vectors(width, frame.isa.lanes):
                bias = (weights.pointer.cast(FLOAT32) + offset).load(frame.isa.lanes)
                here_sums = sums + (square - first) * tile.columns + offset
                self._interpolate(frame, results, place, here_sums, bias, panel * tile.columns + offset, count)

    def _evaluate(self, frame: Frame, source: Pointer, place: list[Index], target: Pointer, zeros: Pointer) -> None:
        span, lanes, matrix = self.span, frame.isa.lanes, transforms(self.side)[0]
        top, left = (
            index(i) * self.side - frame.size(slide.before) for i, slide in zip(place[1:], self.window, strict=True)
        )
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        pixels = local_array(INT64, span * span)
        for down in loop(0, span):
            for across in range(span):
                y, x = top + down, left + across
                present = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = frame.at(source, self.source, [place[0], y, x])
                pixels[down * span + across] = select(present, pixel.address, zeros.address)

        for channel, count in vectors(self.tiling.block_steps, lanes):

            def load(number: Index, channel: Index = channel, count: Index | None = count) -> Value:
                return (Pointer.at(pixels[number], FLOAT32) + channel).load(lanes, count)

            for i, j, value in _transform(matrix, load, frame.isa, span):
                (target + (i * span + j) * self.channel_stride + channel).store(value)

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
        side, lanes, matrix = self.side, frame.isa.lanes, transforms(self.side)[2]
        height, width = (frame.size(dim) for dim in self.epilogue.result.shape[1:3])
        top, left = (index(i) * side for i in place[1:])

        def load(point: Index) -> Value:
            return (sums + point * self.sums_stride).load(lanes)

        for i, j, value in _transform(matrix, load, frame.isa, smaller(height - top, side)):
            with when(left + j < width):
                pixel = (place[0] * height + top + i) * width + left + j
                cursors = self.epilogue.cursors(frame, results, pixel, column)
                self.epilogue.store(frame, cursors, 0, value + bias, count)


def _transform(
    matrix: Array, load: Callable[[Index], Value], isa: Isa, rows: Index
) -> Iterator[tuple[Value, int, Value]]:
    """The first `rows` of `matrix @ square @ matrix.T`, with their places. `load` numbers the square row by row."""
    span, lanes = matrix.shape[1], isa.lanes
    partial = local_array(FLOAT32, matrix.size * lanes)
    for first in loop(0, span, together := 2 if isa.in_order else 1):
        with overlapped():
            for column in (first + offset for offset in range(together)):
                for i, value in enumerate(_apply(matrix, [load(i * span + column) for i in range(span)])):
                    (partial + (i * span + column) * lanes).store(value)

    def across(row: Value) -> Iterator[tuple[Value, int, Value]]:
        values = _apply(matrix, [(partial + (row * span + j) * lanes).load(lanes) for j in range(span)])
        return ((row, j, value) for j, value in enumerate(values))

    if isa.in_order and isinstance(rows, int):  # all of them, which are stored with no branch
        for first in loop(0, rows, 2):
            with overlapped():
                yield from across(first)
                yield from across(first + 1)
    else:
        for row in loop(0, rows):
            yield from across(row)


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
