"""Convolution over a few colours, as in a first layer, where gathering each pixel's patch takes a tenth of the time.

The lines of the image that one line of results reads are interleaved into a strip, as [column][line][colour]. With the
weights in that order too, a patch is a stretch of the strip, and neighbouring patches overlap instead of being copied.
"""

from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Scratch
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.im2col import pieces
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, const, index, larger, loop, select, smaller, when
from palmtop.graph import Shape, ops
from palmtop.graph.dims import ceil_div

MAX_STEM_CHANNELS = 4
"""A pixel is copied as one vector of this many lanes, and the next overwrites what it has too many."""


@dataclass(frozen=True)
class StemConvolution(Linear):
    """The source is a float32 image with dense channels. A block of rows is a line of results, or a part of one."""

    window: ops.Window

    @property
    def grid(self) -> Shape:
        batch, height, width, _ = self.epilogue.result.shape
        return batch * height * ceil_div(width, self.tiling.block_rows), *super().grid[1:]

    @property
    def column_words(self) -> int:
        return self.width // self.window.horizontal.kernel_size

    @property
    def scratch(self) -> Scratch:
        length = self.window.horizontal.input_span(self.tiling.block_rows) * self.column_words
        return {**super().scratch, "strip": (FLOAT32, length + MAX_STEM_CHANNELS)}

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        with when(frame.starts_block(task, frame.unravel(task, self.grid)[-1])):
            self._interleave(frame, source, frame.unravel(first, self.epilogue.result.shape[:3]), height)
        return Matrix(self.scratch_array(frame, "strip"), self.window.horizontal.stride * self.column_words)

    def _interleave(self, frame: Frame, source: Pointer, place: list[Index], pixels: Value) -> None:
        (down, across), (batch, *pixel), strip = self.window, place, self.scratch_array(frame, "strip")
        top, left = (index(i) * x.stride - frame.size(x.pad_before) for i, x in zip(pixel, self.window, strict=True))
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])
        colours, columns = self.column_words // down.kernel_size, across.input_span(pixels)

        def copy(column: Value, line: Index) -> None:
            colour = frame.at(source, self.source, [batch, top + line * down.dilation, left + column])
            for at, size in (
                [(0, MAX_STEM_CHANNELS)] if frame.isa.has_fast_masks else pieces(colours, MAX_STEM_CHANNELS)
            ):
                (strip + column * self.column_words + line * colours + at).store((colour + at).load(size, colours))

        def copy_or_pad(start: Index, stop: Index) -> None:
            for column in loop(start, stop):
                for line in loop(0, down.kernel_size):
                    y, x = top + line * down.dilation, left + column
                    (strip + column * self.column_words + line * colours).store(const(0, FLOAT32, MAX_STEM_CHANNELS))
                    with when((y >= 0) & (y < height) & (x >= 0) & (x < width)):
                        copy(column, line)

        start = smaller(larger(-left, 0), columns)
        has_all_lines = (top >= 0) & (top + down.input_span(1) <= height)
        stop = select(has_all_lines, larger(smaller(width - left, columns), start), start)
        copy_or_pad(0, start)
        for column in loop(start, stop):
            for line in frame.interleaved(range(down.kernel_size)):
                copy(column, line)
        copy_or_pad(stop, columns)
