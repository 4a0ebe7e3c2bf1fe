"""The direct kernel that first copies a block of the image into scratch, with its padding, converted to float32.

The copy is channel-packed, one vector of channels deep (NC/xHWx). So it stays in L1, every tap is at a constant offset,
and the loops over the taps need no bounds checks. Each row of results is summed into scratch, `TILE_PIXELS` at a time,
and then goes through the epilogue. See `direct` for the operands and for how channels map to lanes.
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
"""Up to so many weights stay in registers for a whole row, beside the accumulators and the pixels."""


@dataclass(frozen=True)
class PackedWindow(WindowKernel):
    @property
    def packed_block(self) -> Layout:
        """The layout of the block in scratch, as [plane][row][column][channel]."""
        vertical, horizontal = self.op.window
        rows = vertical.input_span(self.block[0])
        columns = horizontal.input_span(self.block[1])
        if self.planes:
            planes, channels = self.planes, 1
            columns += self.lanes  # a row is copied in whole vectors, which may overrun it
        else:
            planes, channels = 1, self.lane_inputs[-1] + self.depth
        odd_columns = columns | 1  # so that rows fall in different sets of the cache
        return Layout.dense(FLOAT32, (planes, rows, odd_columns, channels))

    @property
    def scratch(self) -> Scratch:
        overrun = self.lanes if self.group_channels != (1, 1) else 0  # `load_inputs` reads past the last pixel
        block = product(self.packed_block.shape) + overrun
        return {"block": (FLOAT32, block), "sums": (FLOAT32, self.block[1] * self.lanes)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        lanes, vertical = self.lanes, self.op.window.vertical
        sums = self.scratch_array(frame, "sums")
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, (top, bottom), (left, right), first_channel = self.task_block(frame, task)
        columns = right - left

        def copy(channel: Index, plane: Index, count: Index | None) -> None:
            image = frame.at(source, self.source, [batch, 0, 0, channel])
            self._pack_block(frame, image, plane, (top, left), (bottom - top, columns), count)

        for plane in loop(0, self.planes):
            copy(plane, plane, None)
        for channel, count in self.channel_vectors(frame, first_channel):
            if not self.planes:
                copy(self.first_input(channel), 0, None if count is None else self.first_input(count))
            taps = self.weights_for(weights, channel)
            for row in loop(0, bottom - top):
                self._sum_row(frame, row * vertical.stride, columns, taps + lanes)
                bias = taps.cast(self.sum_dtype).load(lanes) if isinstance(self.op, ops.Conv) else None
                for column in frame.unrolled(0, columns):
                    value = (sums + column * lanes).load(lanes).to(self.sum_dtype)
                    pixel = (batch * height + top + row) * width + left + column
                    cursors = self.epilogue.cursors(frame, results, pixel, channel)
                    self.epilogue.store(frame, cursors, 0, value if bias is None else value + bias, count)

    def _pack_block(
        self,
        frame: Frame,
        image: Pointer,
        plane: Index,
        first: Sequence[Value],
        size: Sequence[Value],
        count: Index | None,
    ) -> None:
        """Copies the pixels that `size` rows and columns of results read, starting with the result at `first`."""
        window = self.op.window
        block = self.scratch_array(frame, "block")
        lanes = self.lanes if self.planes else fixed(self.packed_block.shape[3])
        padding = const(self.padding, FLOAT32, lanes)
        top, left = frame.window_corner(window, first)
        rows, columns = (axis.input_span(results) for results, axis in zip(size, window, strict=True))
        height, width = map(frame.size, self.source.shape[1:3])
        # The columns from `start` to `stop` are inside the image.
        start = smaller(larger(-left, 0), columns)
        stop = larger(smaller(width - left, columns), start)
        # A plane is copied a vector of pixels at a time. What overruns one range of columns, the next overwrites.
        pixels_per_vector = lanes if self.planes else 1
        pixel_stride = frame.size(self.source.strides[2]) if self.planes else 1  # a lone plane may be an NHWC channel
        for row in loop(0, rows):
            end = select((top + row >= 0) & (top + row < height), stop, start)
            for column in loop(0, start, pixels_per_vector):
                frame.at(block, self.packed_block, [plane, row, column]).store(padding)

            def copy(column: Index, count: Index | None, row: Value = row) -> None:
                pixels = frame.at(image, self.source, [0, top + row, left + column])
                frame.at(block, self.packed_block, [plane, row, column]).store(pixels.load(lanes, count, pixel_stride))

            if self.planes and not frame.isa.has_fast_masks:
                for offset, remainder in vector_loop(end - start, lanes):
                    copy(start + offset, remainder)
            else:
                for column in frame.unrolled(start, end, pixels_per_vector):
                    copy(column, end - column if self.planes else count)
            for column in loop(end, columns, pixels_per_vector):
                frame.at(block, self.packed_block, [plane, row, column]).store(padding)

    def _sum_row(self, frame: Frame, top: Value, columns: Value, taps: Pointer) -> None:
        """Writes one row of sums to scratch. `top` is the row of the packed block under their first tap."""
        window = self.op.window
        sums = self.scratch_array(frame, "sums")
        is_small = max(axis.kernel_size for axis in window) <= MAX_UNROLLED_TAPS
        if frame.isa.in_order and not self.planes and self.group_channels == (1, 1) and is_small:
            self._sum_row_pipelined(frame, top, columns, taps)
            return
        for column in loop(0, columns, TILE_PIXELS):
            for i, accumulator in enumerate(self._sum_tile(frame, top, column * window.horizontal.stride, taps)):
                (sums + (column + i) * self.lanes).store(accumulator)

    def _sum_row_pipelined(self, frame: Frame, top: Value, columns: Value, taps: Pointer) -> None:
        """`_sum_row` for an in-order core.

        Every tap is unrolled, so that each load can be issued well before its use.
        """
        lanes = self.lanes
        vertical, horizontal = self.op.window
        accumulators: dict[int, Value] = {}  # by position in the tile
        start = frame.at(self.scratch_array(frame, "block"), self.packed_block, [0, top]).address
        pixel_bytes = horizontal.stride * lanes * FLOAT32.itemsize
        results = Var(self.scratch_array(frame, "sums").address)

        @cache
        def pixel(y: int, x: int) -> Load:
            return Load(
                lambda corner: frame.at(Pointer.at(corner), self.packed_block, [0, y, x]).load(lanes), register=x
            )

        @cache
        def weight(tap: int) -> Load:
            return Load(lambda _: (taps + tap * lanes).load(lanes))

        def add(position: int, *factors: Value) -> None:
            """The `factors` are a pixel and, in a convolution, its weight."""
            if position not in accumulators:
                accumulator = factors[0] if isinstance(self.op, ops.Pool) else factors[0] * factors[1]
            elif isinstance(self.op, ops.Pool):
                accumulator = ON_ANY_TYPE[self.op.combine](accumulators[position], factors[0])
            else:
                accumulator = fma(factors[0], factors[1], accumulators[position])
            accumulators[position] = pinned(accumulator)

        is_conv = isinstance(self.op, ops.Conv)
        tap_count = self.op.window.kernel_size
        holds_weights = is_conv and tap_count <= MAX_HELD_TAPS
        held = [(taps + tap * lanes).load(lanes) for tap in range(tap_count)] if holds_weights else []
        instructions = []
        for tap, (i, j) in enumerate(itertools.product(range(vertical.kernel_size), range(horizontal.kernel_size))):
            weights = [weight(tap)] if is_conv and not held else []
            for position in range(TILE_PIXELS):
                x = pixel(i * vertical.dilation, j * horizontal.dilation + position * horizontal.stride)
                instructions.append(Instruction([*weights, x], partial(add, position, *held[tap : tap + 1])))
        for _ in pipelined(start, start + columns * pixel_bytes, TILE_PIXELS * pixel_bytes, instructions):
            for position, accumulator in accumulators.items():
                (Pointer.at(results.value, FLOAT32) + position * lanes).store(accumulator)
            results.value += TILE_PIXELS * lanes * FLOAT32.itemsize

    def _sum_tile(self, frame: Frame, top: Value, left: Value, taps: Pointer) -> list[Value]:
        """Returns the sums of the `TILE_PIXELS` results whose windows start at this pixel of the packed block."""
        lanes = self.lanes
        vertical, horizontal = self.op.window
        block = self.scratch_array(frame, "block")
        is_unrolled = horizontal.kernel_size <= MAX_UNROLLED_TAPS
        next_input = fixed(self.packed_block.strides[0]) if self.planes else 1
        start = 0 if isinstance(self.op, ops.Conv) else self.op.padding(FLOAT32)
        accumulators = [Var(const(start, FLOAT32, lanes)) for _ in range(TILE_PIXELS)]
        for i in loop(0, vertical.kernel_size):
            for channel in loop(0, self.depth):
                row = frame.at(block, self.packed_block, [0, top + i * vertical.dilation, left]) + channel * next_input
                for j in range(horizontal.kernel_size) if is_unrolled else loop(0, horizontal.kernel_size):
                    for pixel, accumulator in enumerate(accumulators):
                        column = j * horizontal.dilation + pixel * horizontal.stride
                        x = self.load_inputs(frame.at(row, self.packed_block, [0, 0, column]))
                        if isinstance(self.op, ops.Conv):
                            number = (i * horizontal.kernel_size + j) * self.depth + channel
                            weight = (taps + number * lanes).load(lanes)
                            accumulator.value = fma(x, weight, accumulator.value)
                        else:
                            accumulator.value = ON_ANY_TYPE[self.op.combine](accumulator.value, x)
        return [accumulator.value for accumulator in accumulators]
