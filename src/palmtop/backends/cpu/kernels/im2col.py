"""Direct convolution: a linear layer whose rows are patches of the image, gathered a block at a time into scratch."""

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
    const,
    index,
    larger,
    loop,
    reduce_lanes,
    switch,
    when,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.rotation import SMALLEST_RANGE
from palmtop.graph import ops

SHORT_RUN = 4
"""Up to this many vectors, the rows of a patch are copied without a loop."""


@dataclass(frozen=True)
class Im2colConvolution(Linear):
    """The source is an image with dense channels. Patches are converted or quantised as they are gathered."""

    op: ops.Conv

    @property
    def groups(self) -> int:
        return self.op.groups

    @property
    def patches(self) -> Layout:
        dot = self.tiling.tile.dot
        return Layout.spaced(dot.left, (self.tiling.block_rows, self.steps * dot.values_per_word), spare_bytes=4)

    @property
    def quantiser(self) -> NormQuantise:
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
        tile, steps = self.tiling.tile, frame.size(self.steps)
        patches = Matrix(
            self.scratch_array(frame, "patches"), frame.size(self.patches.strides[0]) // tile.dot.values_per_word
        )
        _, group, panel = frame.unravel(task, self.grid)
        with when(frame.starts_block(task, panel)):
            for pixel, place in frame.loop_over(first, first + height, self.epilogue.result.shape[:3]):
                row = patches.row(pixel - first)
                if tile.format.rotated:
                    patch = self.scratch_array(frame, "patch")
                    self._gather(frame, source, place, group, patch)
                    inner = replace(frame, scratch=self.scratch_array(frame, "quantiser"))
                    self.quantiser.emit(inner, index(0), [row, row, patch, patch, patch, weights])
                elif largest := tile.format.largest_activation:
                    self._gather(frame, source, place, group, self.scratch_array(frame, "patch"))
                    self._scale(frame, self.scratch_array(frame, "patch"), largest, row)
                else:
                    if self.width % tile.dot.values_per_word:
                        row[steps - 1] = const(0, INT32)
                    self._gather(frame, source, place, group, row.cast(tile.dot.left))
        return patches

    def _scale(self, frame: Frame, patch: Pointer, largest: float, row: Pointer) -> None:
        """Converts the patch, scaled so that this is its largest value, and follows it by the scale."""
        lanes = frame.isa.lanes * frame.isa.in_flight
        (patch + self.width).store(const(0, FLOAT32, lanes))
        highest = Var(const(SMALLEST_RANGE, FLOAT32, lanes))
        for position in loop(0, self.width, lanes):
            highest.value = larger(abs((patch + position).load(lanes)), highest.value)
        scale = reduce_lanes(larger, highest.value) * (1 / largest)
        for position in loop(0, self.width, lanes):
            (row.cast(self.tiling.tile.dot.left) + position).store((patch + position).load(lanes) * (1 / scale))
        row.cast(FLOAT32)[frame.size(self.steps)] = scale

    def _gather(self, frame: Frame, source: Pointer, place: list[Index], group: Index, patch: Pointer) -> None:
        (down, across), (batch, *pixel) = self.op.window, place
        channels, lanes = self.width // self.op.window.kernel_size, frame.isa.lanes * frame.isa.in_flight
        top, left = (
            index(i) * slide.stride - frame.size(slide.pad_before)
            for i, slide in zip(pixel, (down, across), strict=True)
        )
        height, width = (frame.size(dim) for dim in self.source.shape[1:3])

        def put(i: Index, j: Index, position: Index, value: Value) -> None:
            if self.tiling.tile.dot.makes_left_signed:
                value = (value.to(UINT8) ^ 128).bits(INT8)
            (patch + (i * across.kernel_size + j) * channels + position).store(value)

        def copy(i: Index, j: Index, length: int) -> None:
            start = frame.at(source, self.source, [batch, top + i * down.dilation, left + j * across.dilation])
            for position, size in pieces(length, lanes):
                put(i, j, position, (start + group * channels + position).load(size))

        inside = (
            (top >= 0) & (top + down.input_span(1) <= height) & (left >= 0) & (left + across.input_span(1) <= width)
        )
        adjacent = across.kernel_size == 1 or (across.dilation == 1 and self.source.strides[2] == channels)
        runs, run = (1, across.kernel_size * channels) if adjacent else (across.kernel_size, channels)
        is_short = across.kernel_size * channels <= SHORT_RUN * lanes
        for is_inside in switch(inside.to(INT32), (0, 1)):
            if is_inside:
                for i in range(down.kernel_size) if is_short and adjacent else loop(0, down.kernel_size):
                    for j in range(runs) if is_short or adjacent else loop(0, runs):
                        copy(i, j, run)
                continue
            for i in loop(0, down.kernel_size):
                for j in loop(0, across.kernel_size):
                    y, x = top + i * down.dilation, left + j * across.dilation
                    for present in switch(((y >= 0) & (y < height) & (x >= 0) & (x < width)).to(INT32), (0, 1)):
                        if present:
                            copy(i, j, channels)
                            continue
                        for position, size in pieces(channels, lanes):
                            put(i, j, position, const(self.op.padding, FLOAT32, size))


def pieces(length: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """Whole vectors and then ever shorter ones, which copy faster than a masked one."""
    for position in (
        loop(0, length // lanes * lanes, lanes) if length > SHORT_RUN * lanes else range(0, length - lanes + 1, lanes)
    ):
        yield position, lanes
    for size in (lanes >> halvings for halvings in range(1, lanes.bit_length())):
        if length & size:
            yield length // (2 * size) * (2 * size), size
