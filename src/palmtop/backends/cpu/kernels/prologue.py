"""A linear layer with a fused prologue: it computes its input rows from an elementwise formula, a block at a time.

An example is the layer after squeeze-and-excite, whose input is an image times a gate for each channel. As a step of
its own, the formula would overwrite cache lines that other cores have just read, and would stall on each of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Scratch, split_range
from palmtop.backends.cpu.kernels.gemm import Linear
from palmtop.backends.cpu.kernels.k_loop import Matrix
from palmtop.backends.cpu.kernels.pointwise import compute
from palmtop.backends.cpu.lang import FLOAT32, Pointer, Value, vector_loop, when
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.graph import ops


@dataclass(frozen=True)
class LinearOfFormula(Linear):
    """Operands: those of the epilogue, the formula's inputs, and the weights.

    `source` is the layout of a block in scratch.
    """

    formula: ops.Formula
    layouts: tuple[Layout, ...]  # of the formula's inputs

    @property
    def scratch(self) -> Scratch:
        return {**super().scratch, "rows": (FLOAT32, self.tiling.block_rows * self.source.strides[0])}

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        return Matrix(source, frame.size(self.source.strides[0]))

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        results = operands[: len(self.epilogue.layouts)]
        *inputs, weights = operands[len(self.epilogue.layouts) :]
        block, _, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(self.epilogue.result.rows), frame.size(self.grid[0]), block)
        with when(frame.starts_block(task, panel)):
            self._compute_rows(frame, inputs, first, end)
        super().emit(frame, task, [*results, self.scratch_array(frame, "rows"), weights])

    def _compute_rows(self, frame: Frame, inputs: Sequence[Pointer], first: Value, end: Value) -> None:
        lanes = frame.isa.lanes
        row_layouts = collapse([x.select(range(len(x.shape) - 1)) for x in self.layouts])
        for row, coordinates in frame.loop_over(first, end, row_layouts[0].shape):
            starts = [frame.at(x, layout, coordinates) for x, layout in zip(inputs, row_layouts, strict=True)]
            cursors = [frame.cursor(x, layout, [], -1) for x, layout in zip(starts, self.layouts, strict=True)]
            for position, count in vector_loop(self.width, lanes):
                value = compute(self.formula, [x.after(position).load(lanes, count) for x in cursors], frame.isa)
                frame.at(self.scratch_array(frame, "rows"), self.source, [row - first, position]).store(value)
