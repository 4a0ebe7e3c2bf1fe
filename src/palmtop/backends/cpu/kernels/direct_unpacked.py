"""Windows that read a float32 image where it lies, for cores that run ahead and predict branches well.

A few results along a row are summed in registers. Each pixel under them is loaded once, and added to all that it
belongs to. A branch skips the padding and its arithmetic, which is 31% of a 5x5 window's on a 7x7 image.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame
from palmtop.backends.cpu.kernels.direct import TILE_PIXELS, WindowKernel
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lang import FLOAT32, INT32, Index, Pointer, Value, Var, const, fma, loop, switch, when
from palmtop.graph import ops


@dataclass(frozen=True)
class UnpackedWindow(WindowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, rows, columns, first_channel = self.part(frame, task)
        for channel, count in self.channel_vectors(frame, first_channel):
            image = frame.at(source, self.source, [batch, 0, 0, self.first_input(channel)])
            for row, column in self._places(rows, columns):
                pixel = (batch * height + row) * width + column
                for i, total in enumerate(self._fold(frame, image, self.taps_of(weights, channel), row, column, count)):
                    with when(column + i < width):
                        cursors = self.epilogue.cursors(frame, results, pixel + i, channel)
                        self.epilogue.store(frame, cursors, 0, total, count)

    def _places(self, rows: tuple[Value, Value], columns: tuple[Value, Value]) -> Iterator[tuple[Value, Value]]:
        """Planes are read in their own order. Otherwise a step down finds most of its pixels still in L1."""
        if self.planes:
            return ((row, column) for row in loop(*rows) for column in loop(*columns, TILE_PIXELS))
        return ((row, column) for column in loop(*columns, TILE_PIXELS) for row in loop(*rows))

    def _fold(
        self, frame: Frame, image: Pointer, taps: Pointer, row: Value, column: Value, count: Index | None
    ) -> list[Value]:
        lanes, (down, across) = self.lanes, self.op.window
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        top, left = (
            i * x.stride - frame.size(x.pad_before) for i, x in zip((row, column), self.op.window, strict=True)
        )
        start = taps.load(lanes) if isinstance(self.op, ops.Conv) else const(self.padding, FLOAT32, lanes)
        totals = [Var(start) for _ in range(TILE_PIXELS)]
        for inside in switch(((left >= 0) & (left + across.input_span(TILE_PIXELS) <= width)).to(INT32), (0, 1)):
            for i in loop(0, down.kernel_size):
                y = top + i * down.dilation
                with when((y >= 0) & (y < height)):
                    for channel in loop(0, self.depth):
                        line = frame.at(image, self.source, [0, y, left, channel])
                        if self.planes:  # for the next row: a core's own prefetcher does not follow so many lines
                            frame.at(line, self.source, [0, down.stride]).prefetch(level=1)
                        first_tap = taps + (1 + i * across.kernel_size * self.depth + channel) * lanes
                        self._add_line(frame, totals, line, first_tap, None if inside else left, count)
        return [total.value for total in totals]

    def _add_line(
        self, frame: Frame, totals: Sequence[Var], line: Pointer, taps: Pointer, left: Value | None, count: Index | None
    ) -> None:
        """`left` is the column that the line starts at, if some of it is padding."""
        lanes, across, width = self.lanes, self.op.window.horizontal, frame.size(self.source.shape[2])
        weights, uses = [], defaultdict[int, list[tuple[Var, int]]](list)
        for j in range(across.kernel_size):
            if isinstance(self.op, ops.Conv):
                weights.append((taps + j * self.depth * lanes).load(lanes))
            for place, total in enumerate(totals):
                uses[place * across.stride + j * across.dilation].append((total, j))
        readable = self.lane_inputs[-1] + 1 if count is None else self.first_input(count - 1) + 1
        for x in sorted(uses):
            with when(left is None or (left + x >= 0) & (left + x < width)):
                pixel = self.spread(frame.at(line, self.source, [0, 0, x]), readable)
                for total, j in uses[x]:
                    if isinstance(self.op, ops.Conv):
                        total.value = fma(pixel, weights[j], total.value)
                    else:
                        total.value = ON_ANY_TYPE[self.op.combine](total.value, pixel)
