"""Depthwise convolution and pooling, where each channel keeps to itself and a vector holds neighbouring channels.

A band of the image, one vector deep, is first copied into scratch with its padding. In that channel-packed form
every tap is at a fixed distance, and stays in L1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch, owners, share
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, Var, const, fma, larger, loop, smaller, vectors
from palmtop.backends.cpu.layout import Layout
from palmtop.graph import Array, DType, Shape, ops
from palmtop.graph.dims import ceil_div, minimum

PIXELS = 8
"""Results along a row that are summed together, sharing their loads and hiding each other's latency."""
MOST_UNROLLED_TAPS = 7
VECTORS_IN_TASK = 4


def pack_taps(lanes: int, weight: Array, bias: Array) -> list[Array]:
    """[vector of channels][bias, then tap by tap][channel]. Quantised taps become float32, which holds them exactly."""
    rows = np.column_stack([bias.view(np.float32), weight.reshape(len(weight), -1).astype(np.float32)])
    return [np.pad(rows, [(0, -len(rows) % lanes), (0, 0)]).reshape(-1, lanes, rows.shape[1]).transpose(0, 2, 1)]


@dataclass(frozen=True)
class Windows(Kernel):
    """Operands: those of the epilogue, the image, and for a convolution its packed taps."""

    op: ops.Conv | ops.Pool
    band: tuple[int, int]  # the most rows and columns of results in a task
    lanes: int
    source: Layout
    total: DType  # of the sums, before the epilogue
    epilogue: Epilogue

    @property
    def grid(self) -> Shape:
        batch, height, width, channels = self.epilogue.result.shape
        sharers = owners(height * width)
        bands = minimum(ceil_div(ceil_div(height, self.band[0]), sharers) * sharers, height)
        return batch, bands, ceil_div(width, self.band[1]), ceil_div(channels, VECTORS_IN_TASK * self.lanes)

    @property
    def row_stride(self) -> int:
        return int(self.op.window.across.reach(self.band[1]) | 1) * self.lanes

    @property
    def scratch(self) -> Scratch:
        rows = self.op.window.down.reach(self.band[0])
        return {"band": (FLOAT32, rows * self.row_stride), "sums": (FLOAT32, self.band[1] * self.lanes)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        lanes, (down, across) = self.lanes, self.op.window
        band, sums = (self.array(frame, name) for name in self.scratch)
        _, height, width, channels = map(frame.size, self.epilogue.result.shape)
        batch, band_number, block, part = frame.unravel(task, self.grid)
        top, bottom = share(height, frame.size(self.grid[1]), band_number)
        left, right = share(width, frame.size(self.grid[2]), block)
        first_channel, columns = part * VECTORS_IN_TASK * lanes, right - left

        for offset, count in vectors(smaller(channels - first_channel, VECTORS_IN_TASK * lanes), lanes):
            channel = first_channel + offset
            image = frame.at(source, self.source, [batch, 0, 0, channel])
            self._copy_band(frame, image, band, (top, left), (bottom - top, columns), count)
            taps = weights.cast(FLOAT32) + channel * (1 + self.op.window.taps)
            for row in loop(0, bottom - top):
                for column in loop(0, columns, PIXELS):
                    corner = band + row * down.stride * self.row_stride + column * across.stride * lanes
                    for i, total in enumerate(self._fold(corner, taps + lanes)):
                        (sums + (column + i) * lanes).store(total)
                bias = taps.cast(self.total).load(lanes) if isinstance(self.op, ops.Conv) else None
                for column in loop(0, columns):
                    value = (sums + column * lanes).load(lanes).to(self.total)
                    cursors = self.epilogue.cursors(
                        frame, results, (batch * height + top + row) * width + left + column, channel
                    )
                    self.epilogue.store(frame, cursors, 0, value if bias is None else value + bias, count)

    def _copy_band(
        self,
        frame: Frame,
        image: Pointer,
        band: Pointer,
        first: Sequence[Value],
        size: Sequence[Value],
        count: Index | None,
    ) -> None:
        lanes, window = self.lanes, self.op.window
        padding = const(self.op.padding if isinstance(self.op, ops.Conv) else self.op.padding(FLOAT32), FLOAT32, lanes)
        top, left = (i * slide.stride - frame.size(slide.before) for i, slide in zip(first, window, strict=True))
        rows, columns = (slide.reach(places) for places, slide in zip(size, window, strict=True))
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        start = smaller(larger(-left, 0), columns)
        stop = larger(smaller(width - left, columns), start)
        for row in loop(0, rows):
            target, present = band + row * self.row_stride, ((top + row >= 0) & (top + row < height)).to(start.dtype)
            end = start + (stop - start) * present
            for column in loop(0, start):
                (target + column * lanes).store(padding)
            for column in loop(start, end):
                (target + column * lanes).store(
                    frame.at(image, self.source, [0, top + row, left + column]).load(lanes, count)
                )
            for column in loop(end, columns):
                (target + column * lanes).store(padding)

    def _fold(self, corner: Pointer, taps: Pointer) -> list[Value]:
        lanes, (down, across) = self.lanes, self.op.window
        add: Callable[[Value, Value, Index], Value]
        if isinstance(self.op, ops.Conv):
            start, add = 0.0, lambda total, x, tap: fma(x, (taps + tap * lanes).load(lanes), total)
        else:
            combine = ON_ANY_TYPE[self.op.combine]
            start, add = self.op.padding(FLOAT32), lambda total, x, tap: combine(total, x)
        totals = [Var(const(start, FLOAT32, lanes)) for _ in range(PIXELS)]
        for i in loop(0, down.taps):
            for j in range(across.taps) if across.taps <= MOST_UNROLLED_TAPS else loop(0, across.taps):
                for pixel, total in enumerate(totals):
                    place = i * down.dilation * self.row_stride + (j * across.dilation + pixel * across.stride) * lanes
                    total.value = add(total.value, (corner + place).load(lanes), i * across.taps + j)
        return [total.value for total in totals]
