"""Convolution over very few input channels, as in a network's stem, where im2col would take a tenth of the time.

It is memory-efficient convolution (MEC). The rows of the image that one row of results reads are interleaved into a
*strip*, as [column][tap row][channel]. With the weights packed in that order too, each patch is a contiguous range of
the strip, so neighbouring patches overlap instead of being copied. The GEMM reads them as rows with a short stride.
"""

from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Scratch
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.im2col import copy_pieces
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, const, larger, loop, select, smaller, when
from palmtop.graph import Shape, ops
from palmtop.graph.dims import ceil_div

MAX_STEM_CHANNELS = 4
"""A pixel is copied as one vector of this many lanes, and the next pixel overwrites the lanes that were spare."""


@dataclass(frozen=True)
class StemConvolution(Linear):
    """The source is a float32 NHWC image with dense channels.

    A block of the GEMM is one row of results, or a part of one.
    """

    window: ops.Window

    @property
    def grid(self) -> Shape:
        batch, height, width, _ = self.epilogue.result.shape
        return batch * height * ceil_div(width, self.tiling.block_rows), *super().grid[1:]

    @property
    def column_words(self) -> int:
        """The words of one column of the strip: a pixel from each of the window's rows."""
        return self.width // self.window.horizontal.kernel_size

    @property
    def scratch(self) -> Scratch:
        length = self.window.horizontal.input_span(self.tiling.block_rows) * self.column_words
        return {**super().scratch, "strip": (FLOAT32, length + MAX_STEM_CHANNELS)}

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        with when(frame.starts_block(task, frame.unravel(task, self.grid)[-1])):
            self._fill_strip(frame, source, frame.unravel(first, self.epilogue.result.shape[:3]), height)
        return Matrix(self.scratch_array(frame, "strip"), self.window.horizontal.stride * self.column_words)

    def _fill_strip(self, frame: Frame, source: Pointer, coordinates: list[Index], pixels: Value) -> None:
        """Copies what so many `pixels` of the result read, starting with the one at these coordinates."""
        vertical, horizontal = self.window
        batch, *first_pixel = coordinates
        strip = self.scratch_array(frame, "strip")
        top, left = frame.window_corner(self.window, first_pixel)
        height, width = map(frame.size, self.source.shape[1:3])
        channels = self.column_words // vertical.kernel_size
        columns = horizontal.input_span(pixels)

        def in_strip(column: Value, tap_row: Index) -> Pointer:
            return strip + column * self.column_words + tap_row * channels

        def copy(column: Value, tap_row: Index) -> None:
            pixel = frame.at(source, self.source, [batch, top + tap_row * vertical.dilation, left + column])
            pieces = [(0, MAX_STEM_CHANNELS)] if frame.isa.has_fast_masks else copy_pieces(channels, MAX_STEM_CHANNELS)
            for offset, size in pieces:
                (in_strip(column, tap_row) + offset).store((pixel + offset).load(size, channels))

        def copy_or_pad(start: Index, stop: Index) -> None:
            for column in loop(start, stop):
                for tap_row in loop(0, vertical.kernel_size):
                    y, x = top + tap_row * vertical.dilation, left + column
                    in_strip(column, tap_row).store(const(0, FLOAT32, MAX_STEM_CHANNELS))
                    with when((y >= 0) & (y < height) & (x >= 0) & (x < width)):
                        copy(column, tap_row)

        # The columns from `start` to `stop` have no padding, and are copied without checks.
        start = smaller(larger(-left, 0), columns)
        has_all_rows = (top >= 0) & (top + vertical.input_span(1) <= height)
        stop = select(has_all_rows, larger(smaller(width - left, columns), start), start)
        copy_or_pad(0, start)
        for column in loop(start, stop):
            for tap_row in frame.interleaved(range(vertical.kernel_size)):
                copy(column, tap_row)
        copy_or_pad(stop, columns)
