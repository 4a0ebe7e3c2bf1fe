"""Windows with little summing across channels: depthwise layers, narrow groups, pools, and a first layer's few colours.

A vector holds neighbouring channels of the result. Where those belong to several groups, a shuffle gives each lane an
input of its own group, so no lane is idle and none sees another group's values. An image that comes as a plane
for each colour stays in planes, and so is never transposed.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from palmtop.backends.cpu.kernels.base import Frame, Scratch
from palmtop.backends.cpu.kernels.direct import MAX_UNROLLED_TAPS, TILE_PIXELS, WindowKernel
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lang import (
    FLOAT32,
    Index,
    Pointer,
    Value,
    Var,
    const,
    fma,
    larger,
    loop,
    pinned,
    select,
    smaller,
    vector_loop,
)
from palmtop.backends.cpu.lang.pipeline import Instruction, Load, pipelined
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import ops
from palmtop.graph.dims import fixed, product

MAX_HELD_TAPS = 9
"""Weights that stay in registers along a row, beside the sums and the pixels."""


@dataclass(frozen=True)
class PackedWindow(WindowKernel):
    """A block of the image is first copied into scratch with its padding, where every tap is at a fixed distance and
    stays in L1. It is channel-packed there, one vector deep.
    """

    @property
    def copied(self) -> Layout:
        """The block in scratch, as [plane][row][column][channel]. Rows have room for a vector to overrun them."""
        (down, across), lanes = self.op.window, self.lanes
        columns = across.input_span(self.block[1]) + lanes * bool(self.planes) | 1
        return Layout.dense(
            FLOAT32,
            (
                self.planes or 1,
                down.input_span(self.block[0]),
                columns,
                1 if self.planes else self.lane_inputs[-1] + self.depth,
            ),
        )

    @property
    def scratch(self) -> Scratch:
        overrun = self.lanes if self.group != (1, 1) else 0  # of the last pixel, by `spread`
        block = product(self.copied.shape) + overrun
        return {"block": (FLOAT32, block), "sums": (FLOAT32, self.block[1] * self.lanes)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        lanes, down, sums = self.lanes, self.op.window.vertical, self.scratch_array(frame, "sums")
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, (top, bottom), (left, right), first_channel = self.part(frame, task)
        columns = right - left

        def copy(channel: Index, plane: Index, count: Index | None) -> None:
            image = frame.at(source, self.source, [batch, 0, 0, channel])
            self._copy(frame, image, plane, (top, left), (bottom - top, columns), count)

        for colour in loop(0, self.planes):
            copy(colour, colour, None)
        for channel, count in self.channel_vectors(frame, first_channel):
            if not self.planes:
                copy(self.first_input(channel), 0, None if count is None else self.first_input(count))
            taps = self.taps_of(weights, channel)
            for row in loop(0, bottom - top):
                self._sum_row(frame, row * down.stride, columns, taps + lanes)
                bias = taps.cast(self.total).load(lanes) if isinstance(self.op, ops.Conv) else None
                for column in frame.unrolled(0, columns):
                    value = (sums + column * lanes).load(lanes).to(self.total)
                    pixel = (batch * height + top + row) * width + left + column
                    cursors = self.epilogue.cursors(frame, results, pixel, channel)
                    self.epilogue.store(frame, cursors, 0, value if bias is None else value + bias, count)

    def _copy(
        self,
        frame: Frame,
        image: Pointer,
        plane: Index,
        first: Sequence[Value],
        size: Sequence[Value],
        count: Index | None,
    ) -> None:
        """What `size` results from `first` on will read."""
        window, block = self.op.window, self.scratch_array(frame, "block")
        lanes = self.lanes if self.planes else fixed(self.copied.shape[3])
        padding = const(self.padding, FLOAT32, lanes)
        top, left = (i * slide.stride - frame.size(slide.pad_before) for i, slide in zip(first, window, strict=True))
        rows, columns = (slide.input_span(places) for places, slide in zip(size, window, strict=True))
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        start = smaller(larger(-left, 0), columns)
        stop = larger(smaller(width - left, columns), start)
        together = lanes if self.planes else 1  # pixels in a vector; what overruns one stretch, the next overwrites
        apart = frame.size(self.source.strides[2]) if self.planes else 1  # a lone plane may be a channel of an image
        for row in loop(0, rows):
            end = select((top + row >= 0) & (top + row < height), stop, start)
            for column in loop(0, start, together):
                frame.at(block, self.copied, [plane, row, column]).store(padding)

            def copy(column: Index, count: Index | None, row: Value = row) -> None:
                pixels = frame.at(image, self.source, [0, top + row, left + column])
                frame.at(block, self.copied, [plane, row, column]).store(pixels.load(lanes, count, apart))

            if self.planes and not frame.isa.has_fast_masks:
                for offset, left_over in vector_loop(end - start, lanes):
                    copy(start + offset, left_over)
            else:
                for column in frame.unrolled(start, end, together):
                    copy(column, end - column if self.planes else count)
            for column in loop(end, columns, together):
                frame.at(block, self.copied, [plane, row, column]).store(padding)

    def _sum_row(self, frame: Frame, top: Value, columns: Value, taps: Pointer) -> None:
        window, sums = self.op.window, self.scratch_array(frame, "sums")
        is_small = max(slide.kernel_size for slide in window) <= MAX_UNROLLED_TAPS
        if frame.isa.in_order and not self.planes and self.group == (1, 1) and is_small:
            self._sum_row_in_order(frame, top, columns, taps)
            return
        for column in loop(0, columns, TILE_PIXELS):
            for i, total in enumerate(self._fold(frame, top, column * window.horizontal.stride, taps)):
                (sums + (column + i) * self.lanes).store(total)

    def _sum_row_in_order(self, frame: Frame, top: Value, columns: Value, taps: Pointer) -> None:
        """Every tap is written out, so that each load can start well before it is needed."""
        lanes, (down, across), totals = self.lanes, self.op.window, dict[int, Value]()
        start = frame.at(self.scratch_array(frame, "block"), self.copied, [0, top]).address
        pixel_bytes, results = across.stride * lanes * FLOAT32.itemsize, Var(self.scratch_array(frame, "sums").address)

        @cache
        def pixel(y: int, x: int) -> Load:
            return Load(lambda corner: frame.at(Pointer.at(corner), self.copied, [0, y, x]).load(lanes), register=x)

        @cache
        def weight(tap: int) -> Load:
            return Load(lambda _: (taps + tap * lanes).load(lanes))

        def add(place: int, *factors: Value) -> None:
            if isinstance(self.op, ops.Pool):
                total = ON_ANY_TYPE[self.op.combine](totals[place], *factors) if place in totals else factors[0]
            else:
                total = fma(factors[0], factors[1], totals[place]) if place in totals else factors[0] * factors[1]
            totals[place] = pinned(total)

        works, is_conv, count = [], isinstance(self.op, ops.Conv), self.op.window.kernel_size
        held = [(taps + tap * lanes).load(lanes) for tap in range(count)] if is_conv and count <= MAX_HELD_TAPS else []
        for tap, (i, j) in enumerate(itertools.product(range(down.kernel_size), range(across.kernel_size))):
            weights = [weight(tap)] if is_conv and not held else []
            for place in range(TILE_PIXELS):
                x = pixel(i * down.dilation, j * across.dilation + place * across.stride)
                works.append(Instruction([*weights, x], partial(add, place, *held[tap : tap + 1])))
        for _ in pipelined(start, start + columns * pixel_bytes, TILE_PIXELS * pixel_bytes, works):
            for place, total in totals.items():
                (Pointer.at(results.value, FLOAT32) + place * lanes).store(total)
            results.value += TILE_PIXELS * lanes * FLOAT32.itemsize

    def _fold(self, frame: Frame, top: Value, left: Value, taps: Pointer) -> list[Value]:
        lanes, (down, across), block = self.lanes, self.op.window, self.scratch_array(frame, "block")
        next_input = fixed(self.copied.strides[0]) if self.planes else 1
        start = 0 if isinstance(self.op, ops.Conv) else self.op.padding(FLOAT32)
        totals = [Var(const(start, FLOAT32, lanes)) for _ in range(TILE_PIXELS)]
        for i in loop(0, down.kernel_size):
            for channel in loop(0, self.depth):
                row = frame.at(block, self.copied, [0, top + i * down.dilation, left]) + channel * next_input
                for j in (
                    range(across.kernel_size)
                    if across.kernel_size <= MAX_UNROLLED_TAPS
                    else loop(0, across.kernel_size)
                ):
                    for pixel, total in enumerate(totals):
                        place = frame.at(row, self.copied, [0, 0, j * across.dilation + pixel * across.stride])
                        x = self.spread(place)
                        if isinstance(self.op, ops.Conv):
                            weight = (taps + ((i * across.kernel_size + j) * self.depth + channel) * lanes).load(lanes)
                            total.value = fma(x, weight, total.value)
                        else:
                            total.value = ON_ANY_TYPE[self.op.combine](total.value, x)
        return [total.value for total in totals]
