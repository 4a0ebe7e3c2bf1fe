"""What happens to a layer's sums on their way to memory: activation, residual and any other fused formula."""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.codegen import vector_math
from palmtop.backends.cpu.kernels.base import Cursor, Frame
from palmtop.backends.cpu.kernels.pointwise import compute
from palmtop.backends.cpu.lang import Index, Pointer, Value
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import ops


@dataclass(frozen=True)
class Epilogue:
    """Its operands are the result and then the formula's other inputs, all of one shape."""

    formula: ops.Formula
    layouts: tuple[Layout, ...]
    tolerance: float = vector_math.FINE

    @property
    def result(self) -> Layout:
        return self.layouts[0]

    def cursors(self, frame: Frame, operands: Sequence[Pointer], row: Index, column: Index) -> list[Cursor]:
        pairs = zip(operands, self.layouts, strict=True)
        return [Cursor(frame.row(x, layout, row), frame.size(layout.strides[-1])).after(column) for x, layout in pairs]

    def store(self, frame: Frame, cursors: Sequence[Cursor], offset: Index, value: Value, count: Index | None) -> None:
        result, *extras = (cursor.after(offset) for cursor in cursors)
        inputs = [value, *(extra.load(value.lanes, count) for extra in extras)]
        result.store(compute(self.formula, inputs, frame.isa, self.tolerance), count)
