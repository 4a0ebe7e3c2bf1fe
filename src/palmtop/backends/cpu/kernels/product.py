"""Matrix products. A task multiplies a block of rows by one panel: a tile's width of columns, packed step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu import vector_math
from palmtop.backends.cpu.kernels.base import Frame, Kernel, share
from palmtop.backends.cpu.kernels.pointwise import compute
from palmtop.backends.cpu.kernels.tile import PREFETCHES_PER_STEP
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    Index,
    Pointer,
    Value,
    const,
    fma,
    index,
    loop,
    select,
    smaller,
    switch,
    when,
)
from palmtop.backends.cpu.layout import Layout
from palmtop.backends.cpu.tiling import Tiling
from palmtop.graph import Dim, DType, ops
from palmtop.graph.dims import ceil_div, product

HEADER_ROWS = 3
"""A panel of weights starts with each column's initial sum, scale and bias."""


@dataclass(frozen=True)
class Product(Kernel):
    tiling: Tiling
    result: Layout
    left: Layout

    @property
    def steps(self) -> Dim:
        return self.left.shape[-1] // self.tiling.tile.dot.depth

    @property
    def panels(self) -> Dim:
        return ceil_div(self.result.shape[-1], self.tiling.tile.columns)

    @property
    def scratch(self) -> Sequence[tuple[DType, Dim]]:
        return [(self.tiling.tile.dot.total, self.tiling.block_rows * self.tiling.tile.columns)]

    def row_sums(
        self, frame: Frame, rows: tuple[Value, Value], left: Pointer, start: Pointer, panel: Pointer
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        """Multiply the rows by the panel. Yields each finished tile's first row, height and sums."""
        tile, block_steps, steps = self.tiling.tile, self.tiling.block_steps, frame.size(self.steps)
        sums = frame.carve(self.scratch)[0]
        left_stride = frame.size(self.left.strides[-2] // tile.dot.depth)
        first, height = rows[0], rows[1] - rows[0]
        tiles = (height + (tile.rows - 1)) // tile.rows
        # While these tiles use a block of the panel, each fetches its share of the next block.
        ahead_bytes = (4 * tile.columns // PREFETCHES_PER_STEP - 1) // tiles + 1
        in_blocks = self.tiling.blocks_steps(self.steps)
        for step in loop(0, steps, block_steps) if in_blocks else [index(0)]:
            length = smaller(steps - step, block_steps) if in_blocks else steps
            block = panel.cast(INT32) + step * tile.columns
            for number in loop(0, tiles):
                top, bottom = share(height, tiles, number)
                here = sums + top * tile.columns if in_blocks else sums
                ahead = (block + length * tile.columns).address + number * length * PREFETCHES_PER_STEP * ahead_bytes
                tile.multiply(
                    bottom - top,
                    length,
                    (left.cast(INT32) + (first + top) * left_stride + step, left_stride),
                    block,
                    (Pointer.at(select(step > 0, here.address, start.address)), select(step > 0, tile.columns, 0)),
                    here,
                    (Pointer.at(ahead), ahead_bytes),
                )
                with when(step + length >= steps):
                    yield first + top, bottom - top, here

    def panel_vectors(self, frame: Frame, panel: Index) -> Iterator[list[tuple[int, Index | None]]]:
        """The offset and count of each vector in a panel: once for the whole panels, and once for a ragged last one."""
        tile, width = self.tiling.tile, frame.size(self.result.shape[-1])
        offsets = range(0, tile.columns, tile.isa.lanes)
        if isinstance(width, int) and width % tile.columns == 0:
            yield [(offset, None) for offset in offsets]
            return
        left_over = width % tile.columns
        for ragged in switch(select(index(panel) < width // tile.columns, 0, 1), (0, 1)):
            counts = [(offset, left_over - offset if ragged else None) for offset in offsets]
            yield [(offset, count) for offset, count in counts if not isinstance(count, int) or count > 0]


@dataclass(frozen=True)
class Linear(Product):
    """result = epilogue(left @ weights + bias, *extras). Operands: result, left, packed weights, extras.

    An int8 row of `left` is followed by its scale.
    """

    epilogue: ops.Formula
    extras: tuple[Layout, ...]

    @property
    def tasks(self) -> Dim:
        return self.tiling.row_blocks(self.result.rows) * self.panels

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        result, left, weights, *extras = operands
        tile, lanes = self.tiling.tile, frame.isa.lanes
        tolerance = vector_math.FINE if tile.precision == "fp32" else vector_math.COARSE
        blocks = self.tiling.row_blocks(self.result.rows)
        block, panel = frame.unravel(task, (blocks, self.panels))
        rows = share(frame.size(self.result.rows), frame.size(blocks), block)
        header = weights.cast(FLOAT32) + panel * frame.size((HEADER_ROWS + self.steps) * tile.columns)
        scales, biases, packed = (header + tile.columns * row for row in range(1, HEADER_ROWS + 1))

        for top, height, sums in self.row_sums(frame, rows, left, header, packed):
            for places in self.panel_vectors(frame, panel):
                factors = [((scales + offset).load(lanes), (biases + offset).load(lanes)) for offset, _ in places]
                for i in loop(0, height):
                    row_scale = (frame.row(left, self.left, top + i) + frame.size(self.left.shape[-1])).cast(FLOAT32)
                    for (offset, count), (scale, bias) in zip(places, factors, strict=True):
                        column = panel * tile.columns + offset
                        value = (sums + i * tile.columns + offset).load(lanes)
                        if tile.dot.total != FLOAT32:
                            value = fma(value.to(FLOAT32), scale * row_scale.load(), bias)
                        inputs = [value]
                        for extra, layout in zip(extras, self.extras, strict=True):
                            stride = frame.size(layout.strides[-1])
                            inputs.append(
                                (frame.row(extra, layout, top + i) + column * stride).load(lanes, count, stride)
                            )
                        value = compute(self.epilogue, inputs, frame.isa, tolerance)
                        (frame.row(result, self.result, top + i) + column).store(value, count)


@dataclass(frozen=True)
class MatMul(Product):
    """A float32 product of two run-time tensors with the same leading axes. Each task packs its own panel."""

    right: Layout

    @property
    def grid(self) -> tuple[Dim, ...]:
        return (*self.result.shape[:-2], ceil_div(self.result.shape[-2], self.tiling.block_rows), self.panels)

    @property
    def tasks(self) -> Dim:
        return product(self.grid)

    @property
    def scratch(self) -> Sequence[tuple[DType, Dim]]:
        return [*super().scratch, (FLOAT32, (1 + self.steps) * self.tiling.tile.columns)]

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        tile, lanes = self.tiling.tile, frame.isa.lanes
        *batch, block, panel = frame.unravel(task, self.grid)
        result, left, right = operands
        zeros = frame.carve(self.scratch)[1]
        packed, column = zeros + tile.columns, panel * tile.columns

        zeros.store(const(0, FLOAT32, tile.columns))
        for places in self.panel_vectors(frame, panel):
            for step in loop(0, frame.size(self.steps)):
                for offset, count in places:
                    source = frame.at(right, self.right, [*batch, step, column + offset])
                    (packed + step * tile.columns + offset).store(
                        source.load(lanes, count, frame.size(self.right.strides[-1]))
                    )

        rows = share(frame.size(self.result.shape[-2]), frame.size(self.grid[-2]), block)
        for top, height, sums in self.row_sums(frame, rows, frame.at(left, self.left, batch), zeros, packed):
            for places in self.panel_vectors(frame, panel):
                for i in loop(0, height):
                    for offset, count in places:
                        value = (sums + i * tile.columns + offset).load(lanes)
                        frame.at(result, self.result, [*batch, top + i, column + offset]).store(value, count)
