"""Cache-blocked matrix products (GEMM), and the linear layer that is built on them.

A task multiplies one block of MC rows by one packed panel of NR columns. If K is long, it goes through the panel in
blocks of KC steps, and keeps the sums in scratch between them. Within a block it calls the micro-kernel for each tile
of MR rows. Compressed weights, such as int4, are expanded into scratch one block at a time. The epilogue runs on each
tile as soon as it is finished, while its sums are in L1.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels import packing
from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch, split_range
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    INT64,
    Index,
    Pointer,
    Value,
    fma,
    index,
    interleave,
    loop,
    select,
    smaller,
    switch,
    vector_loop,
    when,
)
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.lowering.panels import WORD
from palmtop.graph import Dim, Shape
from palmtop.graph.dims import at_most, ceil_div, maximum, round_up


def panel_vectors(tile: RegisterTile, width: Index, panel: Index) -> Iterator[list[tuple[int, Index | None]]]:
    """Yields the offset and the count of valid lanes of each vector in a panel of a matrix that is `width` wide.

    The body is written up to twice, and the generated code picks one: for a full panel, and for a partial last one.
    """
    full, partial = 0, 1
    offsets = range(0, tile.columns, tile.isa.lanes)
    remainder = width % tile.columns
    cases = []
    if isinstance(width, Value) or width >= tile.columns:
        cases.append(full)
    if isinstance(remainder, Value) or remainder > 0:
        cases.append(partial)
    for case in switch(select(index(panel) < width // tile.columns, full, partial), cases):
        counts = [(offset, remainder - offset if case == partial else None) for offset in offsets]
        yield [(offset, count) for offset, count in counts if not isinstance(count, int) or count > 0]


@dataclass(frozen=True)
class Gemm(Kernel):
    """The loop over blocks of K that all tiled products share. `steps` is the length of K in words."""

    tiling: Tiling
    steps: Dim

    @property
    def scratch(self) -> Scratch:
        tile = self.tiling.tile
        expanded = self.tiling.block_steps * tile.columns if tile.format.compression else 0
        return {"sums": (tile.dot.accumulator, self.tiling.block_rows * tile.columns), "expanded": (INT32, expanded)}

    def multiply_panel(
        self,
        frame: Frame,
        height: Value,
        left: Matrix,
        initial_sums: Pointer,
        panel: Pointer,
        next_panel: Pointer | None = None,
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        """Multiplies `height` rows by the panel, and yields each finished tile's first row, height and sums.

        Every row starts from `initial_sums`. Meanwhile a panel's worth of memory is prefetched from `next_panel`, or
        else from what follows this one.
        """
        tile, block_steps = self.tiling.tile, self.tiling.block_steps
        steps = frame.size(self.steps)
        in_blocks = not at_most(self.steps, block_steps)
        sums = Matrix(self.scratch_array(frame, "sums"), tile.columns if in_blocks else 0)
        stored_words = tile.format.stored_words(block_steps) * tile.columns
        # If K is zero there is still one block, which stores the initial sums.
        for step in loop(0, frame.size(maximum(self.steps, 1)), block_steps) if in_blocks else [index(0)]:
            length = smaller(steps - step, block_steps) if in_blocks else steps
            block = panel.cast(INT32) + step // block_steps * stored_words
            upcoming = next_panel + step * tile.columns if next_panel else block + length * stored_words // block_steps
            ahead = Matrix(upcoming, math.ceil(stored_words / block_steps))
            initial = Pointer.at(select(step > 0, sums.pointer.address, initial_sums.address))
            for top, rows in self.tiling.multiply(
                height,
                length,
                left=Matrix(left.row(0) + step * tile.dot.rows, left.stride),
                right=self._expanded(frame, block, length),
                initial=Matrix(initial, select(step > 0, tile.columns, 0)),
                sums=sums,
                ahead=ahead,
            ):
                with when(step + length >= steps):
                    yield top, rows, sums.row(top).cast(tile.dot.accumulator)

    def stores_directly(self, result: Layout, columns: Dim) -> bool:
        """Whether the micro-kernel can store straight into this result.

        It can if every panel is full, K is a single block, and the sums need no scaling or conversion.
        """
        tile = self.tiling.tile
        is_plain = not (tile.format.scaled or tile.format.compression) and tile.dot.rows == 1
        is_plain &= result.dtype == tile.dot.accumulator
        is_matrix = result.strides[-1] == 1 and len(_row_axes(result).shape) == 1 and columns % tile.columns == 0
        return is_plain and is_matrix and at_most(self.steps, self.tiling.block_steps)

    def multiply_into(
        self,
        frame: Frame,
        result: Matrix,
        height: Value,
        left: Matrix,
        initial_sums: Pointer,
        panel: Pointer,
        next_panel: Pointer | None = None,
    ) -> None:
        """Like `multiply_panel`, for a result that the micro-kernel `stores_directly`."""
        steps = frame.size(self.steps)
        columns = self.tiling.tile.columns
        ahead = Matrix(next_panel or panel.cast(INT32) + steps * columns, columns)
        for _ in self.tiling.multiply(height, steps, left, panel, Matrix(initial_sums, 0), result, ahead):
            pass

    def _expanded(self, frame: Frame, block: Pointer, steps: Index) -> Pointer:
        """Returns a block of the panel as the micro-kernel reads it: in scratch, if it must be decompressed."""
        tile, compression = self.tiling.tile, self.tiling.tile.format.compression
        if compression is None:
            return block
        stored = Matrix(block, tile.columns)
        expanded = Matrix(self.scratch_array(frame, "expanded"), tile.columns)
        run_steps = tile.dot.rows  # a matrix instruction wants so many steps of a column side by side
        for group in loop(0, (steps + (compression.steps - 1)) // compression.steps):
            for column in range(0, tile.columns, tile.isa.lanes):
                rows = (stored.row(group * compression.words + i) for i in range(compression.words))
                words = compression.expand([(row + column).load(tile.isa.lanes) for row in rows])
                for i in range(0, compression.steps, run_steps):
                    runs = interleave([x.bits(INT32) for x in words[i : i + run_steps]])
                    (expanded.row(group * compression.steps + i) + column * run_steps).store(runs)
        return expanded.pointer


@dataclass(frozen=True)
class Linear(Gemm):
    """`epilogue(rows @ weights + bias)`, with weights that were packed into panels at compile time.

    Operands: those of the epilogue, then the rows, and then the weights. A row that was quantised or scaled is followed
    in memory by its scale. The convolutions by GEMM override `left`.
    """

    source: Layout
    width: int  # K in values, before any padding
    epilogue: Epilogue

    @property
    def groups(self) -> int:
        return 1

    @property
    def grid(self) -> Shape:
        """Blocks of rows, groups, and the panels of a group."""
        result = self.epilogue.result
        return (
            self.tiling.row_blocks(result.rows),
            self.groups,
            ceil_div(result.shape[-1] // self.groups, self.tiling.tile.columns),
        )

    @property
    def packed_rows(self) -> Layout:
        """The layout of a block for a matrix instruction, with the runs of every `Dot.rows` rows interleaved."""
        tile = self.tiling.tile
        words = tile.dot.rows * round_up(self.steps, tile.isa.lanes)
        return Layout.spaced(INT32, (self.tiling.block_rows // tile.dot.rows, words))

    @property
    def scratch(self) -> Scratch:
        words = self.packed_rows.shape[0] * self.packed_rows.strides[0] if self.tiling.tile.dot.rows > 1 else 0
        return {**super().scratch, "packed rows": (INT32, words)}

    def _pack_rows(self, frame: Frame, rows: Matrix, height: Value, is_first_panel: Value) -> Matrix:
        """Packs the block for a matrix instruction, once for all its panels.

        A block of odd height repeats its last row.
        """
        group_rows = self.tiling.tile.dot.rows
        lanes = frame.isa.lanes
        packed = Matrix(self.scratch_array(frame, "packed rows"), frame.size(self.packed_rows.strides[0]))
        with when(is_first_panel):
            for top in loop(0, height, group_rows):
                sources = [rows.row(smaller(top + i, height - 1)) for i in range(group_rows)]
                for step, count in vector_loop(frame.size(self.steps), lanes):
                    words = interleave([(row + step).load(lanes, count).bits(INT64) for row in sources])
                    (packed.row(top // group_rows) + step * group_rows).store(words.bits(INT32))
        return packed

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        """Returns the left operand for the `height` rows from `first` on. A subclass may build it in scratch."""
        stride = frame.size(self.source.strides[0] // self.tiling.tile.dot.values_per_word)
        return Matrix(source, stride).below(first)

    def result_row(self, frame: Frame, first: Value, row: Value) -> Value:
        """The row of the result for this `row` of the block that starts at `first`."""
        return first + row

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        tile, lanes, result = self.tiling.tile, frame.isa.lanes, self.epilogue.result
        block, group, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(result.rows), frame.size(self.grid[0]), block)
        left = operand = self.left(frame, task, source, weights, first, end - first)
        if tile.dot.rows > 1:
            operand = self._pack_rows(frame, left, end - first, frame.starts_block(task, panel))

        columns = frame.size(result.shape[-1]) // self.groups
        column = group * columns + panel * tile.columns
        packing_order = packing.layer_panels(tile, tile.columns, self.width)
        panels = Matrix(weights + packing_order.prefix_bytes, packing_order.panel_bytes // WORD)
        # A panel starts with three rows, which hold each column's initial sum, its scale and its bias.
        header = panels.row(group * frame.size(self.grid[2]) + panel).cast(FLOAT32)
        scales, biases, packed = (header + tile.columns * row for row in range(1, packing.HEADER_ROWS + 1))

        if not self.epilogue.formula.terms and self.stores_directly(result, result.shape[-1] // self.groups):
            target = Matrix(frame.row(results[0], result, first) + column, frame.size(_row_axes(result).strides[0]))
            self.multiply_into(frame, target, end - first, operand, header, packed)
            return

        def scale_and_bias(offset: int) -> tuple[Value, Value]:
            return (scales + offset).load(lanes), (biases + offset).load(lanes)

        for top, height, sums in self.multiply_panel(frame, end - first, operand, header, packed):
            for column_vectors in panel_vectors(tile, columns, panel):
                # An in-order core issues a load beside each multiplication for free, and the epilogue needs the
                # registers, so there the scales and biases are loaded again for every row.
                preloaded = {}
                if not frame.isa.in_order:
                    preloaded = {offset: scale_and_bias(offset) for offset, _ in column_vectors}
                for i in loop(0, height):
                    cursors = self.epilogue.cursors(frame, results, self.result_row(frame, first, top + i), column)
                    row_scale: Value | int = 1
                    if tile.format.scales_rows:
                        row_scale = (left.row(top + i) + frame.size(self.steps)).cast(FLOAT32).load()
                    for offset, count in frame.interleaved(column_vectors):
                        value = (sums + i * tile.columns + offset).load(lanes)
                        if tile.format.scaled:
                            scale, bias = preloaded.get(offset) or scale_and_bias(offset)
                            value = fma(value.to(FLOAT32), scale * row_scale, bias)
                        self.epilogue.store(frame, cursors, offset, value, count)


def _row_axes(layout: Layout) -> Layout:
    """The layout of all the axes but the last, merged where their strides allow."""
    return collapse([layout.select(range(len(layout.shape) - 1))])[0]
