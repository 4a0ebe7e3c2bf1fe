"""The direct kernel that reads a float32 image where it lies, for out-of-order cores that predict branches well.

`TILE_PIXELS` results along a row are accumulated in registers. Each input pixel under them is loaded once, and added to
every result whose window covers it. Branches skip the padding and its arithmetic, which is 31% of the work for a 5x5
window on a 7x7 image. See `direct` for the operands and for how channels map to lanes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame
from palmtop.backends.cpu.kernels.direct import TILE_PIXELS, WindowKernel
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, Var, both_ways, const, fma, loop, when
from palmtop.graph import ops


@dataclass(frozen=True)
class UnpackedWindow(WindowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, rows, columns, first_channel = self.task_block(frame, task)
        for channel, count in self.channel_vectors(frame, first_channel):
            image = frame.at(source, self.source, [batch, 0, 0, self.first_input(channel)])
            for row, column in self._tiles(rows, columns):
                pixel = (batch * height + row) * width + column
                sums = self._sum_tile(frame, image, self.weights_for(weights, channel), row, column, count)
                for i, accumulator in enumerate(sums):
                    with when(column + i < width):
                        cursors = self.epilogue.cursors(frame, results, pixel + i, channel)
                        self.epilogue.store(frame, cursors, 0, accumulator, count)

    def _tiles(self, rows: tuple[Value, Value], columns: tuple[Value, Value]) -> Iterator[tuple[Value, Value]]:
        """A loop over the first pixel of each tile. Planes are read row by row, in the order of memory.

        An NHWC image is read down its columns, since the next tile down finds most of its pixels still in L1.
        """
        if self.planes:
            return ((row, column) for row in loop(*rows) for column in loop(*columns, TILE_PIXELS))
        return ((row, column) for column in loop(*columns, TILE_PIXELS) for row in loop(*rows))

    def _sum_tile(
        self, frame: Frame, image: Pointer, taps: Pointer, row: Value, column: Value, count: Index | None
    ) -> list[Value]:
        """Returns the sums of the `TILE_PIXELS` results from this row and column on, for one vector of channels."""
        lanes = self.lanes
        vertical, horizontal = self.op.window
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        top, left = frame.window_corner(self.op.window, (row, column))
        start = taps.load(lanes) if isinstance(self.op, ops.Conv) else const(self.padding, FLOAT32, lanes)
        accumulators = [Var(start) for _ in range(TILE_PIXELS)]
        for is_interior in both_ways((left >= 0) & (left + horizontal.input_span(TILE_PIXELS) <= width)):
            for i in loop(0, vertical.kernel_size):
                y = top + i * vertical.dilation
                with when((y >= 0) & (y < height)):
                    for channel in loop(0, self.depth):
                        image_row = frame.at(image, self.source, [0, y, left, channel])
                        if self.planes:  # the hardware prefetcher does not follow so many streams
                            frame.at(image_row, self.source, [0, vertical.stride]).prefetch(level=1)
                        first_tap = taps + (1 + i * horizontal.kernel_size * self.depth + channel) * lanes
                        self._add_row(frame, accumulators, image_row, first_tap, None if is_interior else left, count)
        return [accumulator.value for accumulator in accumulators]

    def _add_row(
        self,
        frame: Frame,
        accumulators: Sequence[Var],
        image_row: Pointer,
        taps: Pointer,
        left: Value | None,
        count: Index | None,
    ) -> None:
        """Adds one row of taps to the accumulators.

        `left` is the image's column under the first tap, or None if none is padding.
        """
        lanes, horizontal = self.lanes, self.op.window.horizontal
        width = frame.size(self.source.shape[2])
        weights = []
        uses = defaultdict[int, list[tuple[Var, int]]](list)  # for each input column, its accumulators and their taps
        for j in range(horizontal.kernel_size):
            if isinstance(self.op, ops.Conv):
                weights.append((taps + j * self.depth * lanes).load(lanes))
            for position, accumulator in enumerate(accumulators):
                uses[position * horizontal.stride + j * horizontal.dilation].append((accumulator, j))
        readable = self.lane_inputs[-1] + 1 if count is None else self.first_input(count - 1) + 1
        for x in sorted(uses):
            with when(left is None or (left + x >= 0) & (left + x < width)):
                pixel = self.load_inputs(frame.at(image_row, self.source, [0, 0, x]), readable)
                for accumulator, j in uses[x]:
                    if isinstance(self.op, ops.Conv):
                        accumulator.value = fma(pixel, weights[j], accumulator.value)
                    else:
                        accumulator.value = ON_ANY_TYPE[self.op.combine](accumulator.value, pixel)
