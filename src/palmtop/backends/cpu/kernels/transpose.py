"""A copy that swaps which axis is dense, in squares that are turned in registers."""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Kernel
from palmtop.backends.cpu.kernels.strided import GRAIN_SIZE
from palmtop.backends.cpu.lang import Index, Pointer, Value, concat, smaller, transpose, vector_loop, when
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Shape
from palmtop.graph.dims import ceil_div

STRETCH = 256
"""The most columns in a task, so that the source rows which it returns to stay in L1."""


@dataclass(frozen=True)
class Transpose(Kernel):
    """The result is dense along the last axis, and the source along the one before."""

    result: Layout
    source: Layout

    @property
    def rows_per_task(self) -> int:
        columns = self.result.shape[-1]
        return max(GRAIN_SIZE // (min(max(columns, 1), STRETCH) if isinstance(columns, int) else STRETCH) // 16, 1) * 16

    @property
    def grid(self) -> Shape:
        *batch, rows, columns = self.result.shape
        return *batch, ceil_div(rows, self.rows_per_task), ceil_div(columns, STRETCH)

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes, (rows, columns) = frame.isa.lanes, map(frame.size, self.result.shape[-2:])
        *batch, down, across = frame.unravel(task, self.grid)
        top, left = down * self.rows_per_task, across * STRETCH
        narrow = isinstance(columns, int) and columns < lanes and self.result.strides[-2] == columns

        def at(operand: int, row: Index, column: Index) -> Pointer:
            return frame.at(operands[operand], (self.result, self.source)[operand], [*batch, top + row, left + column])

        for row, height in vector_loop(smaller(rows - top, self.rows_per_task), lanes):
            if narrow:  # such as an image's three colours: whole rows of the result follow each other
                planes = concat(
                    [
                        at(1, row, min(j, columns - 1)).load(lanes, height)
                        for j in range(1 << (columns - 1).bit_length())
                    ]
                )
                for start in range(0, columns * lanes, lanes):
                    order = [place % columns * lanes + place // columns for place in range(start, start + lanes)]
                    (at(0, row, 0) + start).store(
                        planes.shuffle(order), None if height is None else height * columns - start
                    )
                continue
            for column, width in vector_loop(smaller(columns - left, STRETCH), lanes):
                square = [at(1, row, column + (j if width is None else smaller(j, width - 1))) for j in range(lanes)]
                for i, vector in enumerate(transpose([start.load(lanes, height) for start in square])):
                    with when(height is None or i < height):
                        at(0, row + i, column).store(vector, width)
