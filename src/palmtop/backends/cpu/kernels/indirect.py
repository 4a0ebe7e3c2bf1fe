"""Indirect convolution: a GEMM that reads its rows straight from the image, with no im2col copy.

As in XNNPACK's IGEMM, each row of a tile has the address of its own window, and the K loop runs once for each tap, over
that tap's channels. Instead of pointing the padding at zeros, this kernel skips it. The pixels of a block are sorted by
their *tap mask*, which says which taps fall inside the image, and a tile takes only pixels with the same mask. That
saves 18% of the arithmetic for a 3x3 window on a 7x7 image.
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
"""The largest kernel size along an axis. A larger window has so many distinct masks that its tiles would be short."""

PIXEL_TABLES = ("masks", "numbers", "corners")
"""The scratch arrays with an entry for each pixel of a block: its tap mask, with a bit for each row and each column of
the window; its flat index in the result; and the offset of its window's corner in the image, in words."""


@dataclass(frozen=True)
class IndirectConvolution(Linear):
    """The source is an NHWC image with dense channels, already in the type that the tile multiplies.

    The other operands are those of `Linear`. A block of K is a whole number of taps.
    """

    op: ops.Conv

    @property
    def groups(self) -> int:
        return self.op.groups

    @property
    def tap_steps(self) -> int:
        """The steps of the K loop for one tap's channels."""
        return fixed(self.steps) // self.op.window.kernel_size

    @property
    def scratch(self) -> Scratch:
        tables = dict.fromkeys(PIXEL_TABLES, (INT64, self.tiling.block_rows))
        return {**super().scratch, **tables, "taps": (INT64, 2 * self.op.window.kernel_size)}

    def stores_directly(self, result: Layout, columns: Dim) -> bool:
        return False  # the rows of a tile are not consecutive in the result

    def result_row(self, frame: Frame, first: Value, row: Value) -> Value:
        return self.scratch_array(frame, "numbers")[row]

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        _, group, panel = frame.unravel(task, self.grid)
        with when(frame.starts_block(task, group + panel)):  # all groups have the same tables
            self._sort_border(frame, self._list_pixels(frame, first, height), height)
        return Matrix(source.cast(INT32) + group * self.tap_steps, 0)

    def multiply_panel(
        self,
        frame: Frame,
        height: Value,
        left: Matrix,
        initial_sums: Pointer,
        panel: Pointer,
        next_panel: Pointer | None = None,
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        tile, taps = self.tiling.tile, self.op.window.kernel_size
        block_taps = self.tiling.block_steps // self.tap_steps
        name = f"{self.tiling.name}_indirect"
        write = partial(_write_microkernel, self.tiling)
        microkernel = function(builder().module, name, write, pointers=7, integers=5, ordered=True)
        sums = Matrix(self.scratch_array(frame, "sums"), tile.columns if block_taps < taps else 0)
        # The tiles share the prefetching of the next block. Border tiles take fewer steps, so only 7/8 are counted on.
        ahead_bytes = (4 * tile.columns // PREFETCHES_PER_STEP - 1) // larger(height * 7 // 8 // tile.rows, 1) + 1
        for first_tap in loop(0, taps, block_taps):
            end_tap = smaller(first_tap + block_taps, taps)
            ahead = Var((panel.cast(INT32) + end_tap * self.tap_steps * tile.columns).address)
            initial = Matrix(
                Pointer.at(select(first_tap > 0, sums.pointer.address, initial_sums.address)),
                select(first_tap > 0, tile.columns, 0),
            )
            for mask, first, end in self._runs_of_equal_masks(frame, height):
                tap_count = self._list_taps(frame, mask, first_tap, end_tap)
                for _, offset, rows in balanced_tiles(end - first, (end - first + (tile.rows - 1)) // tile.rows):
                    top = first + offset
                    corners = self.scratch_array(frame, "corners") + top
                    operands = left.pointer, corners, self.scratch_array(frame, "taps"), panel
                    pointers = *operands, initial.row(top), sums.row(top), Pointer.at(ahead.value)
                    microkernel(*pointers, rows, tap_count, self.tap_steps, initial.stride, ahead_bytes)
                    ahead.value += select(rows > 1, tap_count * self.tap_steps * PREFETCHES_PER_STEP * ahead_bytes, 0)
                    with when(end_tap.equals(taps)):
                        yield top, rows, sums.row(top).cast(tile.dot.accumulator)

    def _word_strides(self, frame: Frame) -> list[Index]:
        """The strides between images, rows and pixels, in words."""
        return [frame.size(stride // self.tiling.tile.dot.values_per_word) for stride in self.source.strides[:3]]

    def _list_pixels(self, frame: Frame, first: Value, height: Value) -> Value:
        """Fills the pixel tables from the front with pixels that read no padding, and from the back with the border.

        Returns the position at which the border starts.
        """
        window = self.op.window
        front, back = Var(0), Var(height)
        for number, (batch, *pixel) in frame.loop_over(first, first + height, self.epilogue.result.shape[:3]):
            corner = frame.window_corner(window, pixel)
            is_inside = []  # for each row of the window, and then for each column
            for start, axis, length in zip(corner, window, self.source.shape[1:3], strict=True):
                for tap in range(axis.kernel_size):
                    position = start + tap * axis.dilation
                    is_inside.append((position >= 0) & (position < frame.size(length)))
            mask = index(sum(inside.to(INT64) << bit for bit, inside in enumerate(is_inside)))
            is_interior = mask.equals(2 ** len(is_inside) - 1)
            row = select(is_interior, front.value, back.value - 1)
            front.value += is_interior.to(INT64)
            back.value -= (~is_interior).to(INT64)
            words = sum(i * stride for i, stride in zip((batch, *corner), self._word_strides(frame), strict=True))
            for name, value in zip(PIXEL_TABLES, (mask, number, words), strict=True):
                self.scratch_array(frame, name)[row] = value
        return front.value

    def _sort_border(self, frame: Frame, start: Value, stop: Value) -> None:
        """Brings pixels with equal masks together. It makes one pass for each distinct mask, of which there are few."""
        masks = self.scratch_array(frame, "masks")
        done = Var(start)
        with while_(lambda: done.value < stop):
            mask = masks[done.value]
            for row in loop(done.value, stop):
                with when(masks[row].equals(mask)):
                    for table in (self.scratch_array(frame, name) for name in PIXEL_TABLES):
                        table[row], table[done.value] = table[done.value], table[row]
                    done.value += 1

    def _runs_of_equal_masks(self, frame: Frame, height: Value) -> Iterator[tuple[Value, Value, Value]]:
        """A loop that yields each mask in the block, and the rows at which its pixels start and stop."""
        masks = self.scratch_array(frame, "masks")
        end = Var(0)
        with while_(lambda: end.value < height):
            first = end.value
            mask = masks[first]
            with while_(lambda: (end.value < height) & masks[smaller(end.value, height - 1)].equals(mask)):
                end.value += 1
            yield mask, first, end.value

    def _list_taps(self, frame: Frame, mask: Value, first: Value, end: Value) -> Value:
        """Lists the taps from `first` to `end` that the mask has inside the image, and returns how many there are.

        Each gets two entries: its offset in words from the window's corner, and that of its weights in the panel.
        """
        vertical, horizontal = self.op.window
        _, row_stride, pixel_stride = self._word_strides(frame)
        table = self.scratch_array(frame, "taps")
        count = Var(0)
        for tap in loop(first, end):
            i, j = tap // horizontal.kernel_size, tap % horizontal.kernel_size
            table[2 * count.value] = i * vertical.dilation * row_stride + j * horizontal.dilation * pixel_stride
            table[2 * count.value + 1] = tap * self.tap_steps * self.tiling.tile.columns
            count.value += (mask >> i) & (mask >> (vertical.kernel_size + j)) & 1
        return count.value


def _write_microkernel(
    tiling: Tiling,
    image: Pointer,
    corners: Pointer,
    taps: Pointer,
    panel: Pointer,
    initial: Pointer,
    sums: Pointer,
    ahead: Pointer,
    height: Value,
    tap_count: Value,
    steps: Value,
    initial_stride: Value,
    ahead_bytes: Value,
) -> None:
    """Writes `sums = initial + patches @ panel` for one tile, over the listed `taps`, each of so many `steps`."""
    tile, lanes = tiling.tile, tiling.tile.isa.lanes
    initial, sums = initial.cast(tile.dot.accumulator), sums.cast(tile.dot.accumulator)
    columns = range(0, tile.columns, lanes)

    def add_tap(accumulators: list[list[Value]], windows: list[Pointer], tap: Value) -> list[list[Value]]:
        pixels = [window + taps[2 * tap] for window in windows]
        left = LeftOperand(lambda row, step: pixels[row] + step)
        right = Matrix(panel.cast(INT32) + taps[2 * tap + 1], tile.columns)
        upcoming = ahead.cast(UINT8) + tap * steps * PREFETCHES_PER_STEP * ahead_bytes
        prefetch = partial(tiling.prefetch, upcoming, ahead_bytes) if len(windows) > 1 else None
        return k_loop(tile.isa, tile.dot, accumulators, steps, left, right, prefetch, tiling.step_multiple)

    for count in switch(height, range(1, tile.rows + 1)):
        windows = [image.cast(INT32) + corners[i] for i in range(count)]
        accumulators = [[Var((initial + i * initial_stride + j).load(lanes)) for j in columns] for i in range(count)]
        for tap in loop(0, tap_count):
            added = add_tap([[accumulator.value for accumulator in row] for row in accumulators], windows, tap)
            for accumulator, value in zip(chain(*accumulators), chain(*added), strict=True):
                accumulator.value = value
        for i, row in enumerate(accumulators):
            for j, accumulator in zip(columns, row, strict=True):
                (sums + i * tile.columns + j).store(accumulator.value)
