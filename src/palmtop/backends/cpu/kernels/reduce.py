"""Reductions. They read memory in its own order, and keep enough totals going that none waits for its last step."""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import THREADS, Cursor, Frame, Scratch
from palmtop.backends.cpu.kernels.general import GRAIN, Sweep
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lang import (
    INT64,
    UINT8,
    Index,
    Pointer,
    Value,
    Var,
    const,
    fold_lanes,
    iota,
    loop,
    select,
    tree,
    vectors,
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
class Reduce(Sweep):
    """Each element of the result folds the source over `folded`, the layout of the reduced axes."""

    op: ops.Reduce
    folded: Layout

    @property
    def along_rows(self) -> bool:
        """Whether a vector's lanes lie along the reduced axis, rather than along the result."""
        return self.folded.strides[-1] == 1 and self.layouts[1].strides[-1] != 0

    @property
    def work_per_element(self) -> Dim:
        return maximum(product(self.folded.shape), 1)

    @property
    def stretch(self) -> Dim:
        """Across rows it is as wide as sharing allows, since memory is slow to hand over a narrow column."""
        result = self.layouts[0]
        shared = ceil_div(result.shape[-1], ceil_div(THREADS, maximum(result.rows, 1)))
        if self.along_rows:
            return maximum(GRAIN // self.work_per_element, 1)
        return maximum(super().stretch, minimum(round_up(shared, 16), WIDEST))

    @property
    def scratch(self) -> Scratch:
        width = round_up(minimum(self.stretch, self.layouts[0].shape[-1]), 16)
        return {} if self.along_rows else {"totals": (self.folded.dtype, width)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        identity = const(self.op.identity(self.folded.dtype), self.folded.dtype, frame.isa.lanes)
        for (result, source), length in self.rows(frame, task, operands):
            if self.along_rows:
                for element in loop(0, length):
                    result.after(element).pointer.store(self._along(frame, source.after(element).pointer, identity))
            else:
                self._across(frame, result, source, length, identity)

    def _along(self, frame: Frame, source: Pointer, identity: Value) -> Value:
        lanes, combine, total = frame.isa.lanes, ON_ANY_TYPE[self.op.combine], Var(identity)
        length, stride = frame.size(self.folded.shape[-1]), TOGETHER * lanes
        for row in loop(0, frame.size(self.folded.rows)):
            start, whole = frame.row(source, self.folded, row), length // stride * stride
            for first in () if at_most(self.folded.shape[-1], stride - 1) else loop(0, whole, stride):
                for line in range(AHEAD, AHEAD + stride * source.dtype.itemsize, ALIGNMENT):
                    ((start + first).cast(UINT8) + line).prefetch(level=2)
                parts = [(start + first + offset).load(lanes) for offset in range(0, stride, lanes)]
                total.value = combine(total.value, tree(combine, parts))
            for position, count in vectors(length - whole, lanes):
                x = (start + whole + position).load(lanes, count)
                x = x if count is None else select(iota(lanes, INT64) < count, x, identity)
                total.value = combine(total.value, x)
        return fold_lanes(combine, total.value)

    def _across(self, frame: Frame, result: Cursor, source: Cursor, length: Index, identity: Value) -> None:
        lanes, combine, totals = frame.isa.lanes, ON_ANY_TYPE[self.op.combine], self.array(frame, "totals")
        rows = frame.size(product(self.folded.shape))

        def fold_in(numbers: Sequence[Index]) -> None:
            starts = [frame.at(source.pointer, self.folded, frame.unravel(i, self.folded.shape)) for i in numbers]
            for position, count in vectors(length, lanes):
                for start in starts:
                    ((start + position).cast(UINT8) + AHEAD_ACROSS).prefetch(level=1)
                parts = [Cursor(start, source.stride).after(position).load(lanes, count) for start in starts]
                (totals + position).store(combine((totals + position).load(lanes), tree(combine, parts)))

        for start in loop(0, length, lanes):
            (totals + start).store(identity)
        for first in loop(0, rows // TOGETHER):  # rows far apart, so that each is the next of a long stream
            fold_in([first + i * (rows // TOGETHER) for i in range(TOGETHER)])
        for row in loop(rows // TOGETHER * TOGETHER, rows):
            fold_in([row])
        for position, count in vectors(length, lanes):
            result.after(position).store((totals + position).load(lanes), count)
