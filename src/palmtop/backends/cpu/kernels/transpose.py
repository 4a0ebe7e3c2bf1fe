"""A copy that changes which axis is dense, as from NCHW to NHWC.

It transposes squares of `lanes` x `lanes` in registers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Kernel
from palmtop.backends.cpu.kernels.strided import GRAIN_SIZE
from palmtop.backends.cpu.lang import Index, Pointer, Value, concat, smaller, transpose, vector_loop, when
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Shape
from palmtop.graph.dims import ceil_div

MAX_TASK_COLUMNS = 256
"""A task reads a little of each source column at a time, and the lines of so many stay in L1 until it comes back."""


@dataclass(frozen=True)
class Transpose(Kernel):
    """Operands: the result, which is dense along the last axis, and the source, which is dense along the one before."""

    result: Layout
    source: Layout

    @property
    def rows_per_task(self) -> int:
        columns = self.result.shape[-1]
        task_columns = min(max(columns, 1), MAX_TASK_COLUMNS) if isinstance(columns, int) else MAX_TASK_COLUMNS
        return max(GRAIN_SIZE // task_columns // 16, 1) * 16

    @property
    def grid(self) -> Shape:
        *batch, rows, columns = self.result.shape
        return *batch, ceil_div(rows, self.rows_per_task), ceil_div(columns, MAX_TASK_COLUMNS)

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        result, source = operands
        lanes = frame.isa.lanes
        rows, columns = map(frame.size, self.result.shape[-2:])
        *batch, row_block, column_block = frame.unravel(task, self.grid)
        top, left = row_block * self.rows_per_task, column_block * MAX_TASK_COLUMNS

        def result_at(row: Index, column: Index) -> Pointer:
            return frame.at(result, self.result, [*batch, top + row, left + column])

        def source_at(row: Index, column: Index) -> Pointer:
            return frame.at(source, self.source, [*batch, top + row, left + column])

        def interleave_columns(row: Index, height: Index | None) -> None:
            """For a result with few columns and no gaps between its rows, such as an RGB image."""
            padded_columns = 1 << (columns - 1).bit_length()
            planes = concat([source_at(row, min(j, columns - 1)).load(lanes, height) for j in range(padded_columns)])
            for start in range(0, columns * lanes, lanes):
                order = [i % columns * lanes + i // columns for i in range(start, start + lanes)]
                address = result_at(row, 0) + start
                address.store(planes.shuffle(order), None if height is None else height * columns - start)

        def transpose_squares(row: Index, height: Index | None) -> None:
            for column, width in vector_loop(smaller(columns - left, MAX_TASK_COLUMNS), lanes):
                starts = [
                    source_at(row, column + (j if width is None else smaller(j, width - 1))) for j in range(lanes)
                ]
                for i, vector in enumerate(transpose([start.load(lanes, height) for start in starts])):
                    with when(height is None or i < height):
                        result_at(row + i, column).store(vector, width)

        is_narrow = isinstance(columns, int) and columns < lanes and self.result.strides[-2] == columns
        copy_rows = interleave_columns if is_narrow else transpose_squares
        for row, height in vector_loop(smaller(rows - top, self.rows_per_task), lanes):
            copy_rows(row, height)
