"""Convolution by im2col: a linear layer whose rows are the image's patches, one for each pixel of the result.

The whole im2col matrix never exists. Each task gathers the patches of one block of pixels into its scratch, and reuses
them for all the panels that it goes on to. It converts or quantises them on the way, so this kernel serves any
precision and any window.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from palmtop.backends.cpu.kernels.base import Frame, Scratch
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.kernels.norm_quantise import NormQuantise
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    Index,
    Pointer,
    Value,
    Var,
    both_ways,
    const,
    index,
    larger,
    loop,
    reduce_lanes,
    when,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.rotation import MIN_RANGE
from palmtop.graph import ops

MAX_UNROLLED_VECTORS = 4
"""Up to this many vectors, the rows of a patch are copied without a loop."""


@dataclass(frozen=True)
class Im2colConvolution(Linear):
    """The source is an NHWC image with dense channels. The other operands are those of `Linear`."""

    op: ops.Conv

    @property
    def groups(self) -> int:
        return self.op.groups

    @property
    def patches(self) -> Layout:
        """The layout of a block of patches in scratch. Each has room after it for its scale."""
        dot = self.tiling.tile.dot
        return Layout.spaced(dot.left, (self.tiling.block_rows, self.steps * dot.values_per_word), spare_bytes=4)

    @property
    def quantiser(self) -> NormQuantise:
        """The kernel that quantises one float32 patch for an int8 product."""
        one_patch = replace(self.patches, shape=(1, self.patches.shape[1]))
        return NormQuantise(Layout.dense(FLOAT32, (1, self.width)), 1, quantised=one_patch)

    @property
    def scratch(self) -> Scratch:
        arrays = {**super().scratch, "patches": (self.patches.dtype, self.tiling.block_rows * self.patches.strides[0])}
        if self.tiling.tile.format.rotated:
            arrays |= {"patch": (FLOAT32, self.width), "quantiser": (UINT8, self.quantiser.scratch_bytes)}
        elif self.tiling.tile.format.scales_rows:
            arrays["patch"] = FLOAT32, self.width + self.tiling.tile.isa.lanes * self.tiling.tile.isa.in_flight
        return arrays

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        tile = self.tiling.tile
        steps = frame.size(self.steps)
        patches = Matrix(
            self.scratch_array(frame, "patches"), frame.size(self.patches.strides[0]) // tile.dot.values_per_word
        )
        _, group, panel = frame.unravel(task, self.grid)
        with when(frame.starts_block(task, panel)):
            for pixel, coordinates in frame.loop_over(first, first + height, self.epilogue.result.shape[:3]):
                row = patches.row(pixel - first)
                if tile.format.rotated:
                    patch = self.scratch_array(frame, "patch")
                    self._gather(frame, source, coordinates, group, patch)
                    inner = replace(frame, scratch=self.scratch_array(frame, "quantiser"))
                    # It uses only its quantised result, its source and the smoothing scales, which start the weights.
                    self.quantiser.emit(inner, index(0), [row, row, patch, patch, patch, weights])
                elif tile.format.largest_activation:
                    self._gather(frame, source, coordinates, group, self.scratch_array(frame, "patch"))
                    self._scale(frame, self.scratch_array(frame, "patch"), tile.format.largest_activation, row)
                else:
                    if self.width % tile.dot.values_per_word:
                        row[steps - 1] = const(0, INT32)  # the patch fills only a part of its last word
                    self._gather(frame, source, coordinates, group, row.cast(tile.dot.left))
        return patches

    def _scale(self, frame: Frame, patch: Pointer, largest: float, row: Pointer) -> None:
        """Converts the patch into `row`, scaled so that its peak magnitude is `largest`, and appends the scale."""
        lanes = frame.isa.lanes * frame.isa.in_flight
        (patch + self.width).store(const(0, FLOAT32, lanes))
        running_max = Var(const(MIN_RANGE, FLOAT32, lanes))
        for position in loop(0, self.width, lanes):
            running_max.value = larger(abs((patch + position).load(lanes)), running_max.value)
        scale = reduce_lanes(larger, running_max.value) * (1 / largest)
        for position in loop(0, self.width, lanes):
            (row.cast(self.tiling.tile.dot.left) + position).store((patch + position).load(lanes) * (1 / scale))
        row.cast(FLOAT32)[frame.size(self.steps)] = scale

    def _gather(self, frame: Frame, source: Pointer, coordinates: list[Index], group: Index, patch: Pointer) -> None:
        """Copies the patch for the result's pixel at these coordinates, as [tap row][tap column][channel]."""
        vertical, horizontal = self.op.window
        batch, *pixel = coordinates
        channels = self.width // self.op.window.kernel_size
        lanes = frame.isa.lanes * frame.isa.in_flight
        top, left = frame.window_corner(self.op.window, pixel)
        height, width = map(frame.size, self.source.shape[1:3])

        def store(i: Index, j: Index, position: Index, value: Value) -> None:
            if self.tiling.tile.dot.makes_left_signed:
                value = (value.to(UINT8) ^ 128).bits(INT8)
            (patch + (i * horizontal.kernel_size + j) * channels + position).store(value)

        def copy(i: Index, j: Index, length: int) -> None:
            start = frame.at(source, self.source, [batch, top + i * vertical.dilation, left + j * horizontal.dilation])
            for position, size in copy_pieces(length, lanes):
                store(i, j, position, (start + group * channels + position).load(size))

        def copy_interior() -> None:
            """Where the taps of a row are contiguous in the image, they are copied as one run."""
            taps = horizontal.kernel_size
            is_contiguous = taps == 1 or (horizontal.dilation == 1 and self.source.strides[2] == channels)
            is_short = taps * channels <= MAX_UNROLLED_VECTORS * lanes
            for i in range(vertical.kernel_size) if is_short and is_contiguous else loop(0, vertical.kernel_size):
                if is_contiguous:
                    copy(i, 0, taps * channels)
                else:
                    for j in range(taps) if is_short else loop(0, taps):
                        copy(i, j, channels)

        def copy_with_padding() -> None:
            for i in loop(0, vertical.kernel_size):
                for j in loop(0, horizontal.kernel_size):
                    y, x = top + i * vertical.dilation, left + j * horizontal.dilation
                    for is_in_image in both_ways((y >= 0) & (y < height) & (x >= 0) & (x < width)):
                        if is_in_image:
                            copy(i, j, channels)
                        else:
                            for position, size in copy_pieces(channels, lanes):
                                store(i, j, position, const(self.op.padding, FLOAT32, size))

        fits_height = (top >= 0) & (top + vertical.input_span(1) <= height)
        for is_interior in both_ways(fits_height & (left >= 0) & (left + horizontal.input_span(1) <= width)):
            if is_interior:
                copy_interior()
            else:
                copy_with_padding()


def copy_pieces(length: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """Covers `length` elements with vectors, and yields each one's position and size.

    The remainder is covered by ever smaller powers of two, which copy faster than one masked vector.
    """
    whole_length = length // lanes * lanes
    is_long = length > MAX_UNROLLED_VECTORS * lanes
    for position in loop(0, whole_length, lanes) if is_long else range(0, whole_length, lanes):
        yield position, lanes
    for size in (lanes >> halvings for halvings in range(1, lanes.bit_length())):
        if length & size:
            yield length // (2 * size) * (2 * size), size
