"""Convolution that reads the image where it lies: each row of a tile has the address of its own window.

The pixels of a block are sorted by which of their taps fall inside the image, and a tile takes pixels of one kind. So
it skips the padding and its arithmetic, which is 18% of a 3x3 window's on a 7x7 image.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from palmtop.backends.cpu.kernels.base import Frame, Scratch
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.k_loop import LeftOperand, Matrix, k_loop
from palmtop.backends.cpu.kernels.microkernel import PREFETCHES_PER_STEP, Tiling, balanced_tiles
from palmtop.backends.cpu.lang import (
    INT32,
    INT64,
    UINT8,
    Index,
    Pointer,
    Value,
    Var,
    builder,
    function,
    index,
    larger,
    loop,
    select,
    smaller,
    switch,
    when,
    while_,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Dim, ops
from palmtop.graph.dims import fixed

MAX_TAPS = 7
"""Along an axis. A longer window has so many kinds of pixel that its tiles would be short."""

PIXEL_TABLES = ("kinds", "numbers", "corners")
"""For each pixel of a block: a bit for each row and each column of its window that is inside the image, its number
among the results, and how many words into the image its window starts."""


@dataclass(frozen=True)
class IndirectConvolution(Linear):
    """The source has dense channels, of the type that the tile multiplies. A block of steps is whole taps."""

    op: ops.Conv

    @property
    def groups(self) -> int:
        return self.op.groups

    @property
    def tap_steps(self) -> int:
        return fixed(self.steps) // self.op.window.kernel_size

    @property
    def scratch(self) -> Scratch:
        tables = dict.fromkeys(PIXEL_TABLES, (INT64, self.tiling.block_rows))
        return {**super().scratch, **tables, "taps": (INT64, 2 * self.op.window.kernel_size)}

    def stores_directly(self, result: Layout, columns: Dim) -> bool:
        return False

    def result_row(self, frame: Frame, first: Value, row: Value) -> Value:
        return self.scratch_array(frame, "numbers")[row]

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        _, group, panel = frame.unravel(task, self.grid)
        with when(frame.starts_block(task, group + panel)):  # all groups have the same tables
            self._sort_border(frame, self._list_pixels(frame, first, height), height)
        return Matrix(source.cast(INT32) + group * self.tap_steps, 0)

    def multiply_panel(
        self, frame: Frame, height: Value, left: Matrix, start: Pointer, panel: Pointer, later: Pointer | None = None
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        tile, taps, block_taps = self.tiling.tile, self.op.window.kernel_size, self.tiling.block_steps // self.tap_steps
        name = f"{self.tiling.name}_indirect"
        routine = function(builder().module, name, partial(_write_routine, self.tiling), 7, integers=5, ordered=True)
        sums = Matrix(self.scratch_array(frame, "sums"), tile.columns if block_taps < taps else 0)
        # Tiles share out the prefetching of the next block. Those at the border take fewer steps, hence the margin.
        ahead_bytes = (4 * tile.columns // PREFETCHES_PER_STEP - 1) // larger(height * 7 // 8 // tile.rows, 1) + 1
        for first_tap in loop(0, taps, block_taps):
            end_tap = smaller(first_tap + block_taps, taps)
            ahead = Var((panel.cast(INT32) + end_tap * self.tap_steps * tile.columns).address)
            initial = Matrix(
                Pointer.at(select(first_tap > 0, sums.pointer.address, start.address)),
                select(first_tap > 0, tile.columns, 0),
            )
            for kind, first, end in self._kinds(frame, height):
                inside = self._list_taps(frame, kind, first_tap, end_tap)
                for _, offset, rows in balanced_tiles(end - first, (end - first + (tile.rows - 1)) // tile.rows):
                    top = first + offset
                    operands = (
                        left.pointer,
                        self.scratch_array(frame, "corners") + top,
                        self.scratch_array(frame, "taps"),
                        panel,
                    )
                    pointers = *operands, initial.row(top), sums.row(top), Pointer.at(ahead.value)
                    routine(*pointers, rows, inside, self.tap_steps, initial.stride, ahead_bytes)
                    ahead.value += select(rows > 1, inside * self.tap_steps * PREFETCHES_PER_STEP * ahead_bytes, 0)
                    with when(end_tap.equals(taps)):
                        yield top, rows, sums.row(top).cast(tile.dot.accumulator)

    def _word_strides(self, frame: Frame) -> list[Index]:
        """Between images, lines and pixels."""
        return [frame.size(stride // self.tiling.tile.dot.values_per_word) for stride in self.source.strides[:3]]

    def _list_pixels(self, frame: Frame, first: Value, height: Value) -> Value:
        """Fills the tables from the front with pixels that read no padding, and from the back with the border.

        Returns where the two meet.
        """
        window, front, back = self.op.window, Var(0), Var(height)
        for number, (batch, *place) in frame.loop_over(first, first + height, self.epilogue.result.shape[:3]):
            corner = [index(i) * x.stride - frame.size(x.pad_before) for i, x in zip(place, window, strict=True)]
            is_inside = [
                (position >= 0) & (position < frame.size(length))
                for start, slide, length in zip(corner, window, self.source.shape[1:3], strict=True)
                for position in (start + tap * slide.dilation for tap in range(slide.kernel_size))
            ]
            kind = index(sum(inside.to(INT64) << bit for bit, inside in enumerate(is_inside)))
            is_whole = kind.equals(2 ** len(is_inside) - 1)
            row = select(is_whole, front.value, back.value - 1)
            front.value += is_whole.to(INT64)
            back.value -= (~is_whole).to(INT64)
            words = sum(i * stride for i, stride in zip((batch, *corner), self._word_strides(frame), strict=True))
            for name, value in zip(PIXEL_TABLES, (kind, number, words), strict=True):
                self.scratch_array(frame, name)[row] = value
        return front.value

    def _sort_border(self, frame: Frame, start: Value, stop: Value) -> None:
        """Brings equal kinds together, with a pass for each of the few that there are."""
        kinds, done = self.scratch_array(frame, "kinds"), Var(start)
        with while_(lambda: done.value < stop):
            kind = kinds[done.value]
            for row in loop(done.value, stop):
                with when(kinds[row].equals(kind)):
                    for table in (self.scratch_array(frame, name) for name in PIXEL_TABLES):
                        table[row], table[done.value] = table[done.value], table[row]
                    done.value += 1

    def _kinds(self, frame: Frame, height: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each kind of pixel in the block, and the rows where it starts and stops."""
        kinds, end = self.scratch_array(frame, "kinds"), Var(0)
        with while_(lambda: end.value < height):
            first = end.value
            kind = kinds[first]
            with while_(lambda: (end.value < height) & kinds[smaller(end.value, height - 1)].equals(kind)):
                end.value += 1
            yield kind, first, end.value

    def _list_taps(self, frame: Frame, kind: Value, first: Value, end: Value) -> Value:
        """For each of these taps that is inside the image, how far into a window and into a panel its words are.

        Returns how many there are.
        """
        (down, across), (_, line, pixel) = self.op.window, self._word_strides(frame)
        table, count = self.scratch_array(frame, "taps"), Var(0)
        for tap in loop(first, end):
            i, j = tap // across.kernel_size, tap % across.kernel_size
            table[2 * count.value] = i * down.dilation * line + j * across.dilation * pixel
            table[2 * count.value + 1] = tap * self.tap_steps * self.tiling.tile.columns
            count.value += (kind >> i) & (kind >> down.kernel_size + j) & 1
        return count.value


def _write_routine(
    tiling: Tiling,
    image: Pointer,
    corners: Pointer,
    taps: Pointer,
    panel: Pointer,
    start: Pointer,
    sums: Pointer,
    ahead: Pointer,
    height: Value,
    tap_count: Value,
    steps: Value,
    start_stride: Value,
    ahead_bytes: Value,
) -> None:
    """One tile's sums over the listed taps, each of so many `steps`."""
    tile, lanes = tiling.tile, tiling.tile.isa.lanes
    start, sums, columns = (
        start.cast(tile.dot.accumulator),
        sums.cast(tile.dot.accumulator),
        range(0, tile.columns, lanes),
    )

    def add_tap(totals: list[list[Value]], windows: list[Pointer], tap: Value) -> list[list[Value]]:
        pixels = [window + taps[2 * tap] for window in windows]
        left = LeftOperand(lambda row, step: pixels[row] + step)
        right = Matrix(panel.cast(INT32) + taps[2 * tap + 1], tile.columns)
        upcoming = ahead.cast(UINT8) + tap * steps * PREFETCHES_PER_STEP * ahead_bytes
        each_round = partial(tiling.prefetch, upcoming, ahead_bytes) if len(windows) > 1 else None
        return k_loop(tile.isa, tile.dot, totals, steps, left, right, each_round, tiling.step_multiple)

    for count in switch(height, range(1, tile.rows + 1)):
        windows = [image.cast(INT32) + corners[i] for i in range(count)]
        totals = [[Var((start + i * start_stride + j).load(lanes)) for j in columns] for i in range(count)]
        for tap in loop(0, tap_count):
            added = add_tap([[total.value for total in row] for row in totals], windows, tap)
            for total, value in zip(chain(*totals), chain(*added), strict=True):
                total.value = value
        for i, row in enumerate(totals):
            for j, total in zip(columns, row, strict=True):
                (sums + i * tile.columns + j).store(total.value)
