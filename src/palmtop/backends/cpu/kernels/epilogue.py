"""A layer's fused epilogue: the activation, residual or other elementwise formula that is applied before its store."""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels import vector_math
from palmtop.backends.cpu.kernels.base import Cursor, Frame
from palmtop.backends.cpu.kernels.pointwise import compute
from palmtop.backends.cpu.lang import Index, Pointer, Value
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import ops


@dataclass(frozen=True)
class Epilogue:
    """The formula's first input is the layer's sum.

    Operands: the result, and then the formula's other inputs, all of one shape.
    """

    formula: ops.Formula
    layouts: tuple[Layout, ...]
    tolerance: float = vector_math.FINE

    @property
    def result(self) -> Layout:
        return self.layouts[0]

    def cursors(self, frame: Frame, operands: Sequence[Pointer], row: Index, column: Index) -> list[Cursor]:
        """A cursor along the row of each operand, starting at this column."""
        pairs = zip(operands, self.layouts, strict=True)
        return [Cursor(frame.row(x, layout, row), frame.size(layout.strides[-1])).after(column) for x, layout in pairs]

    def store(self, frame: Frame, cursors: Sequence[Cursor], offset: Index, value: Value, count: Index | None) -> None:
        """Applies the formula to one vector of sums, and stores it `offset` columns after the cursors."""
        result, *extras = (cursor.after(offset) for cursor in cursors)
        inputs = [value, *(extra.load(value.lanes, count) for extra in extras)]
        result.store(compute(self.formula, inputs, frame.isa, self.tolerance), count)
