"""Matrix products. A task multiplies a block of rows by one panel: a tile's width of columns, packed step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu import packing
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
    """The offset and count of each vector in a panel: once for the whole panels, and once for a ragged last one."""
    offsets, left_over = range(0, tile.columns, tile.isa.lanes), width % tile.columns
    cases = [0, 1] if isinstance(width, Value) else [0] * (width >= tile.columns) + [1] * bool(left_over)
    for ragged in switch(select(index(panel) < width // tile.columns, 0, 1), cases):
        counts = [(offset, left_over - offset if ragged else None) for offset in offsets]
        yield [(offset, count) for offset, count in counts if not isinstance(count, int) or count > 0]


@dataclass(frozen=True)
class Gemm(Kernel):
    tiling: Tiling
    steps: Dim

    @property
    def scratch(self) -> Scratch:
        tile = self.tiling.tile
        expanded = self.tiling.block_steps * tile.columns if tile.format.compression else 0
        return {"sums": (tile.dot.accumulator, self.tiling.block_rows * tile.columns), "expanded": (INT32, expanded)}

    def multiply_panel(
        self, frame: Frame, height: Value, left: Matrix, start: Pointer, panel: Pointer, later: Pointer | None = None
    ) -> Iterator[tuple[Value, Value, Pointer]]:
        """Multiply the rows by the panel. Yields each finished tile's first row, height and sums.

        A panel's worth is prefetched from `later`, or else from what follows this one.
        """
        tile, block_steps, steps = self.tiling.tile, self.tiling.block_steps, frame.size(self.steps)
        in_blocks = not at_most(self.steps, block_steps)
        sums = Matrix(self.scratch_array(frame, "sums"), tile.columns if in_blocks else 0)
        stored_words = tile.format.stored_words(block_steps) * tile.columns
        # A sum of no steps still has a block, which writes the zeros.
        for step in loop(0, frame.size(maximum(self.steps, 1)), block_steps) if in_blocks else [index(0)]:
            length = smaller(steps - step, block_steps) if in_blocks else steps
            block = panel.cast(INT32) + step // block_steps * stored_words
            upcoming = later + step * tile.columns if later else block + length * stored_words // block_steps
            ahead = Matrix(upcoming, -(-stored_words // block_steps))
            initial = Pointer.at(select(step > 0, sums.pointer.address, start.address))
            for top, rows in self.tiling.multiply(
                height,
                length,
                Matrix(left.row(0) + step * tile.dot.rows, left.stride),
                self._expanded(frame, block, length),
                Matrix(initial, select(step > 0, tile.columns, 0)),
                sums,
                ahead,
            ):
                with when(step + length >= steps):
                    yield top, rows, sums.row(top).cast(tile.dot.accumulator)

    def stores_directly(self, result: Layout, columns: Dim) -> bool:
        """Whether tiles can go from registers into this result, since all are whole and are summed in one go."""
        tile = self.tiling.tile
        is_plain = not (tile.format.scaled or tile.format.compression) and tile.dot.rows == 1
        is_plain &= result.dtype == tile.dot.accumulator
        is_matrix = result.strides[-1] == 1 and len(_leading(result).shape) == 1 and columns % tile.columns == 0
        return is_plain and is_matrix and at_most(self.steps, self.tiling.block_steps)

    def multiply_into(
        self,
        frame: Frame,
        result: Matrix,
        height: Value,
        left: Matrix,
        start: Pointer,
        panel: Pointer,
        later: Pointer | None = None,
    ) -> None:
        """`multiply_panel`, for a result that `stores_directly`."""
        steps, columns = frame.size(self.steps), self.tiling.tile.columns
        ahead = Matrix(later or panel.cast(INT32) + steps * columns, columns)
        for _ in self.tiling.multiply(height, steps, left, panel, Matrix(start, 0), result, ahead):
            pass

    def _expanded(self, frame: Frame, block: Pointer, steps: Index) -> Pointer:
        tile, compression = self.tiling.tile, self.tiling.tile.format.compression
        if compression is None:
            return block
        stored, expanded = Matrix(block, tile.columns), Matrix(self.scratch_array(frame, "expanded"), tile.columns)
        together = tile.dot.rows  # steps in a run
        for group in loop(0, (steps + (compression.steps - 1)) // compression.steps):
            for column in range(0, tile.columns, tile.isa.lanes):
                rows = (stored.row(group * compression.words + i) for i in range(compression.words))
                words = compression.expand([(row + column).load(tile.isa.lanes) for row in rows])
                for i in range(0, compression.steps, together):
                    runs = interleave([x.bits(INT32) for x in words[i : i + together]])
                    (expanded.row(group * compression.steps + i) + column * together).store(runs)
        return expanded.pointer


@dataclass(frozen=True)
class Linear(Gemm):
    """Rows times packed weights. Operands: those of the epilogue, then the rows and the weights.

    A row that was scaled is followed by its scale.
    """

    source: Layout
    width: int  # of a row of weights, before any padding
    epilogue: Epilogue

    @property
    def groups(self) -> int:
        return 1

    @property
    def grid(self) -> Shape:
        result = self.epilogue.result
        return (
            self.tiling.row_blocks(result.rows),
            self.groups,
            ceil_div(result.shape[-1] // self.groups, self.tiling.tile.columns),
        )

    @property
    def in_runs(self) -> Layout:
        """A block as a matrix instruction reads it: a row for every `Dot.rows`, whose runs take turns."""
        tile = self.tiling.tile
        words = tile.dot.rows * round_up(self.steps, tile.isa.lanes)
        return Layout.spaced(INT32, (self.tiling.block_rows // tile.dot.rows, words))

    @property
    def scratch(self) -> Scratch:
        words = self.in_runs.shape[0] * self.in_runs.strides[0] if self.tiling.tile.dot.rows > 1 else 0
        return {**super().scratch, "runs": (INT32, words)}

    def _lay_out_runs(self, frame: Frame, rows: Matrix, height: Value, first_panel: Value) -> Matrix:
        """Once for all the panels. A block of odd height repeats its last row."""
        together, lanes = self.tiling.tile.dot.rows, frame.isa.lanes
        runs = Matrix(self.scratch_array(frame, "runs"), frame.size(self.in_runs.strides[0]))
        with when(first_panel):
            for top in loop(0, height, together):
                sources = [rows.row(smaller(top + i, height - 1)) for i in range(together)]
                for step, count in vector_loop(frame.size(self.steps), lanes):
                    words = interleave([(row + step).load(lanes, count).bits(INT64) for row in sources])
                    (runs.row(top // together) + step * together).store(words.bits(INT32))
        return runs

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        stride = frame.size(self.source.strides[0] // self.tiling.tile.dot.values_per_word)
        return Matrix(source, stride).below(first)

    def result_row(self, frame: Frame, first: Value, row: Value) -> Value:
        """Where a row of the block that starts at `first` belongs."""
        return first + row

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        tile, lanes, result = self.tiling.tile, frame.isa.lanes, self.epilogue.result
        block, group, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(result.rows), frame.size(self.grid[0]), block)
        left = operand = self.left(frame, task, source, weights, first, end - first)
        if tile.dot.rows > 1:
            operand = self._lay_out_runs(frame, left, end - first, frame.starts_block(task, panel))

        columns = frame.size(result.shape[-1]) // self.groups
        column = group * columns + panel * tile.columns
        order = packing.layer_panels(tile, tile.columns, self.width)
        panels = Matrix(weights + order.prefix_bytes, order.panel_bytes // WORD)
        header = panels.row(group * frame.size(self.grid[2]) + panel).cast(FLOAT32)
        scales, biases, packed = (header + tile.columns * row for row in range(1, packing.HEADER_ROWS + 1))

        if not self.epilogue.formula.terms and self.stores_directly(result, result.shape[-1] // self.groups):
            target = Matrix(frame.row(results[0], result, first) + column, frame.size(_leading(result).strides[0]))
            self.multiply_into(frame, target, end - first, operand, header, packed)
            return

        def factors(offset: int) -> tuple[Value, Value]:
            return (scales + offset).load(lanes), (biases + offset).load(lanes)

        for top, height, sums in self.multiply_panel(frame, end - first, operand, header, packed):
            for places in panel_vectors(tile, columns, panel):
                # In order, a load beside each multiplication is free, and the formula needs the registers.
                held = {} if frame.isa.in_order else {offset: factors(offset) for offset, _ in places}
                for i in loop(0, height):
                    cursors = self.epilogue.cursors(frame, results, self.result_row(frame, first, top + i), column)
                    row_scale: Value | int = 1
                    if tile.format.scales_rows:
                        row_scale = (left.row(top + i) + frame.size(self.steps)).cast(FLOAT32).load()
                    for offset, count in frame.interleaved(places):
                        value = (sums + i * tile.columns + offset).load(lanes)
                        if tile.format.scaled:
                            scale, bias = held.get(offset) or factors(offset)
                            value = fma(value.to(FLOAT32), scale * row_scale, bias)
                        self.epilogue.store(frame, cursors, offset, value, count)


def _leading(layout: Layout) -> Layout:
    return collapse([layout.select(range(len(layout.shape) - 1))])[0]
