"""Reductions. They read memory in its own order, and keep enough totals going that none waits for its last step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import THREADS, Cursor, Frame, Scratch
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE, compute
from palmtop.backends.cpu.kernels.strided import GRAIN_SIZE, StridedKernel
from palmtop.backends.cpu.lang import (
    INT64,
    UINT8,
    Index,
    Pointer,
    Value,
    Var,
    const,
    index,
    iota,
    loop,
    reduce_lanes,
    select,
    tree_reduce,
    vector_loop,
)
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import Dim, ops
from palmtop.graph.dims import at_most, ceil_div, maximum, minimum, product, round_up

TOGETHER = 4
"""Vectors that are combined with each other before they join a total."""
AHEAD, AHEAD_ACROSS = 8192, 1024
"""Bytes between a prefetch and its use, as found on Zen 5. A core's own prefetcher stops at the end of a page."""
WIDEST = 4096
"""Totals in a task that folds whole rows: they stay in L1."""


@dataclass(frozen=True)
class Reduce(StridedKernel):
    """Each element of the result folds a formula of the sources over `folded`, their layouts of the reduced axes."""

    op: ops.ReduceFormula
    folded: tuple[Layout, ...]

    @property
    def along_rows(self) -> bool:
        """Whether a vector's lanes lie along the reduced axis, rather than along the result."""
        pairs = zip(self.folded, self.layouts[1:], strict=True)
        return any(folded.strides[-1] == 1 and kept.strides[-1] != 0 for folded, kept in pairs)

    @property
    def work_per_element(self) -> Dim:
        return maximum(product(self.folded[0].shape), 1)

    @property
    def columns_per_task(self) -> Dim:
        """Across rows it is as wide as sharing allows, since memory is slow to hand over a narrow column."""
        result = self.layouts[0]
        shared = ceil_div(result.shape[-1], ceil_div(THREADS, maximum(result.rows, 1)))
        if self.along_rows:
            return maximum(GRAIN_SIZE // self.work_per_element, 1)
        return maximum(super().columns_per_task, minimum(round_up(shared, 16), WIDEST))

    @property
    def scratch(self) -> Scratch:
        width = round_up(minimum(self.columns_per_task, self.layouts[0].shape[-1]), 16)
        return {} if self.along_rows else {"totals": (self.layouts[0].dtype, width)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        dtype = self.layouts[0].dtype
        identity = const(self.op.reduce.identity(dtype), dtype, frame.isa.lanes)
        for (result, *sources), length in self.rows(frame, task, operands):
            if self.along_rows:
                for element in loop(0, length):
                    total = self._along(frame, [x.after(element).pointer for x in sources], identity)
                    result.after(element).pointer.store(total)
            else:
                self._across(frame, result, sources, length, identity)

    def _values(
        self, frame: Frame, cursors: Sequence[Cursor], count: Index | None, places: Callable[[], Value]
    ) -> Value:
        inputs = [x.load(frame.isa.lanes, count) for x in cursors]
        return compute(self.op.formula, [*inputs, places()] if self.op.uses_position else inputs, frame.isa)

    def _along(self, frame: Frame, sources: Sequence[Pointer], identity: Value) -> Value:
        lanes, combine, total = frame.isa.lanes, ON_ANY_TYPE[self.op.reduce.combine], Var(identity)
        shape = self.folded[0].shape
        length, stride = frame.size(shape[-1]), TOGETHER * lanes

        def values_at(starts: Sequence[Cursor], position: Index, count: Index | None) -> Value:
            return self._values(
                frame, [x.after(position) for x in starts], count, lambda: iota(lanes, INT64) + position
            )

        for row in loop(0, frame.size(self.folded[0].rows)):
            leading, whole = frame.unravel(row, shape[:-1]), length // stride * stride
            starts = [frame.cursor(x, layout, leading, -1) for x, layout in zip(sources, self.folded, strict=True)]
            for first in () if at_most(shape[-1], stride - 1) else loop(0, whole, stride):
                for start in filter(_is_dense, starts):
                    for line in range(AHEAD, AHEAD + stride * start.pointer.dtype.itemsize, ALIGNMENT):
                        ((start.pointer + first).cast(UINT8) + line).prefetch(level=2)
                parts = [values_at(starts, first + offset, None) for offset in range(0, stride, lanes)]
                total.value = combine(total.value, tree_reduce(combine, parts))
            for position, count in vector_loop(length - whole, lanes):
                x = values_at(starts, whole + position, count)
                x = x if count is None else select(iota(lanes, INT64) < count, x, identity)
                total.value = combine(total.value, x)
        return reduce_lanes(combine, total.value)

    def _across(self, frame: Frame, result: Cursor, sources: Sequence[Cursor], length: Index, identity: Value) -> None:
        lanes, combine, totals = (
            frame.isa.lanes,
            ON_ANY_TYPE[self.op.reduce.combine],
            self.scratch_array(frame, "totals"),
        )
        rows = frame.size(product(self.folded[0].shape))

        def starts_of(row: Index) -> list[Cursor]:
            place, pairs = frame.unravel(row, self.folded[0].shape), zip(sources, self.folded, strict=True)
            return [Cursor(frame.at(x.pointer, layout, place), x.stride) for x, layout in pairs]

        def values_at(row: Index, starts: Sequence[Cursor], position: Index, count: Index | None) -> Value:
            cursors = [x.after(position) for x in starts]
            for cursor, layout in zip(cursors, self.folded, strict=True):
                if _is_dense(cursor) and any(stride != 0 for stride in layout.strides):
                    (cursor.pointer.cast(UINT8) + AHEAD_ACROSS).prefetch(level=1)
            return self._values(frame, cursors, count, lambda: index(row).splat(lanes))

        def fold_in(numbers: Sequence[Index]) -> None:
            lines = [(row, starts_of(row)) for row in numbers]
            for position, count in vector_loop(length, lanes):
                parts = [values_at(row, starts, position, count) for row, starts in lines]
                (totals + position).store(combine((totals + position).load(lanes), tree_reduce(combine, parts)))

        for start in loop(0, length, lanes):
            (totals + start).store(identity)
        for first in loop(0, rows // TOGETHER):  # rows far apart, so that each is the next of a long stream
            fold_in([first + i * (rows // TOGETHER) for i in range(TOGETHER)])
        for row in loop(rows // TOGETHER * TOGETHER, rows):
            fold_in([row])
        for position, count in vector_loop(length, lanes):
            result.after(position).store((totals + position).load(lanes), count)


def _is_dense(cursor: Cursor) -> bool:
    return isinstance(cursor.stride, int) and cursor.stride == 1
