"""A linear layer that computes its own rows from a formula, such as an image times the gate of each channel.

As a step of its own, the formula would overwrite lines that other cores have just read, and wait for each of them.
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
    """Operands: those of the epilogue, those of the formula, and the weights. The source is a block, in scratch."""

    formula: ops.Formula
    layouts: tuple[Layout, ...]

    @property
    def scratch(self) -> Scratch:
        return {**super().scratch, "rows": (FLOAT32, self.tiling.block_rows * self.source.strides[0])}

    def left(self, frame: Frame, task: Value, source: Pointer, weights: Pointer, first: Value, height: Value) -> Matrix:
        return Matrix(source, frame.size(self.source.strides[0]))

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        results, (*inputs, weights) = operands[: len(self.epilogue.layouts)], operands[len(self.epilogue.layouts) :]
        block, _, panel = frame.unravel(task, self.grid)
        first, end = split_range(frame.size(self.epilogue.result.rows), frame.size(self.grid[0]), block)
        with when(frame.starts_block(task, panel)):
            self._compute_rows(frame, inputs, first, end)
        super().emit(frame, task, [*results, self.scratch_array(frame, "rows"), weights])

    def _compute_rows(self, frame: Frame, inputs: Sequence[Pointer], first: Value, end: Value) -> None:
        lanes, pixels = frame.isa.lanes, collapse([x.select(range(len(x.shape) - 1)) for x in self.layouts])
        for row, place in frame.loop_over(first, end, pixels[0].shape):
            starts = [frame.at(x, layout, place) for x, layout in zip(inputs, pixels, strict=True)]
            cursors = [frame.cursor(x, layout, [], -1) for x, layout in zip(starts, self.layouts, strict=True)]
            for position, count in vector_loop(self.width, lanes):
                value = compute(self.formula, [x.after(position).load(lanes, count) for x in cursors], frame.isa)
                frame.at(self.scratch_array(frame, "rows"), self.source, [row - first, position]).store(value)
