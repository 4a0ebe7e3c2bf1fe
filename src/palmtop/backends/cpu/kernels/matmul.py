"""The product of two tensors that are both known only at run time.

It is the blocked GEMM of `gemm`, except that the right operand's panels cannot be packed at compile time. Each thread
packs a panel into its scratch once, and keeps it in its own cache while the blocks of rows pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Scratch, row_partitions, split_range
from palmtop.backends.cpu.kernels.gemm import Gemm, panel_vectors
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, const, loop, smaller, transpose, vector_loop, when
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Shape
from palmtop.graph.dims import ceil_div, maximum, product, round_up


@dataclass(frozen=True)
class MatMul(Gemm):
    """`result = left @ right` in float32. Operands: those three, with the same batch axes.

    `left` has dense rows, and `right` has dense rows or dense columns.
    """

    result: Layout
    left: Layout
    right: Layout

    @property
    def grid(self) -> Shape:
        """The batch axes, then partitions of the rows, panels, and the blocks of rows in a partition."""
        *batch, rows, columns = self.result.shape
        # Each thread keeps to its own rows, so that threads do not write to the same cache lines.
        partitions = ceil_div(row_partitions(rows), maximum(product(batch), 1))
        blocks = ceil_div(ceil_div(rows, partitions), self.tiling.block_rows)
        return *batch, partitions, ceil_div(columns, self.tiling.tile.columns), blocks

    @property
    def scratch(self) -> Scratch:
        return {**super().scratch, "panel": (FLOAT32, (1 + round_up(self.steps, 16)) * self.tiling.tile.columns)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        tile, lanes = self.tiling.tile, frame.isa.lanes
        columns = frame.size(self.result.shape[-1])
        *batch, partition, panel, block = frame.unravel(task, self.grid)
        result, left, right = operands
        zeros = self.scratch_array(frame, "panel")  # its first row holds the initial sums
        packed = zeros + tile.columns
        column = panel * tile.columns

        with when(frame.starts_block(task, block)):
            zeros.store(const(0, FLOAT32, tile.columns))
            pack = self._pack_rows if self.right.has_dense_rows else self._pack_columns
            pack(frame, packed, frame.at(right, self.right, [*batch, 0, column]), panel)

        partitions, _, blocks = map(frame.size, self.grid[-3:])
        first, end = split_range(frame.size(self.result.shape[-2]), partitions * blocks, partition * blocks + block)
        rows = Matrix(frame.at(left, self.left, [*batch, first]), frame.size(self.left.strides[-2]))
        # Prefetches follow the order of memory. With dense rows, each panel fetches its share of the batch's next
        # matrix. With dense columns, it fetches the next panel.
        if self.right.has_dense_rows:
            next_panel = frame.at(right, self.right, batch) + frame.size(self.steps) * (columns + column)
        else:
            next_panel = frame.at(right, self.right, [*batch, 0, column + tile.columns])
        if self.stores_directly(self.result, self.result.shape[-1]):
            target = Matrix(frame.at(result, self.result, [*batch, first, column]), frame.size(self.result.strides[-2]))
            self.multiply_into(frame, target, end - first, rows, zeros, packed, next_panel)
            return
        for top, height, sums in self.multiply_panel(frame, end - first, rows, zeros, packed, next_panel):
            for column_vectors in panel_vectors(tile, columns, panel):
                for i in loop(0, height):
                    for offset, count in column_vectors:
                        value = (sums + i * tile.columns + offset).load(lanes)
                        frame.at(result, self.result, [*batch, first + top + i, column + offset]).store(value, count)

    def _pack_rows(self, frame: Frame, packed: Pointer, right: Pointer, panel: Index) -> None:
        """Packs a panel from a matrix with dense rows, by copying a part of each."""
        tile = self.tiling.tile
        for column_vectors in panel_vectors(tile, frame.size(self.result.shape[-1]), panel):
            for step in loop(0, frame.size(self.steps)):
                for offset, count in column_vectors:
                    source = right + step * frame.size(self.right.strides[-2]) + offset
                    (packed + step * tile.columns + offset).store(source.load(frame.isa.lanes, count))

    def _pack_columns(self, frame: Frame, packed: Pointer, right: Pointer, panel: Index) -> None:
        """Packs a panel from a matrix with dense columns, by transposing squares in registers.

        Columns past the last repeat it.
        """
        tile, lanes = self.tiling.tile, frame.isa.lanes
        stride = frame.size(self.right.strides[-1])
        last = frame.size(self.result.shape[-1]) - 1 - panel * tile.columns
        for offset in loop(0, tile.columns, lanes):
            columns = [right + smaller(offset + j, last) * stride for j in range(lanes)]
            for step, count in vector_loop(frame.size(self.steps), lanes):
                for i, vector in enumerate(transpose([(column + step).load(lanes, count) for column in columns])):
                    (packed + (step + i) * tile.columns + offset).store(vector)
