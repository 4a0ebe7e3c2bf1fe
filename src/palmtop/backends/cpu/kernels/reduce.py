"""Reductions, such as sum and max, of an elementwise formula over any axes.

Memory is read in its own order. If the reduced axis is dense, vectors lie along it and are reduced horizontally at the
end. Otherwise vectors lie along the result, and whole rows are combined into accumulators in scratch. Either way,
several vectors are combined in a tree first, so that the accumulator's latency does not limit the loop.
"""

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

UNROLL = 4
"""Vectors that are combined with each other before they are combined with an accumulator."""
PREFETCH_ALONG, PREFETCH_ACROSS = 8192, 1024
"""Bytes between a prefetch and its use, as found on Zen 5. A core's own prefetcher stops at the end of a page."""
MAX_TASK_COLUMNS = 4096
"""The most accumulators in a task that reduces across rows, so that they stay in L1."""


@dataclass(frozen=True)
class Reduce(StridedKernel):
    """Operands: the result, and the formula's sources.

    `layouts` describes the axes that are kept, for the result and each source. `reduced` describes each source's
    reduced axes.
    """

    op: ops.ReduceFormula
    reduced: tuple[Layout, ...]

    @property
    def along_rows(self) -> bool:
        """Whether a vector's lanes lie along the reduced axis, rather than along the result."""
        pairs = zip(self.reduced, self.layouts[1:], strict=True)
        return any(reduced.strides[-1] == 1 and kept.strides[-1] != 0 for reduced, kept in pairs)

    @property
    def work_per_element(self) -> Dim:
        return maximum(product(self.reduced[0].shape), 1)

    @property
    def columns_per_task(self) -> Dim:
        """Across rows, a task is as wide as still gives every thread one: a narrow strip is slow to read."""
        result = self.layouts[0]
        per_thread = ceil_div(result.shape[-1], ceil_div(THREADS, maximum(result.rows, 1)))
        if self.along_rows:
            return maximum(GRAIN_SIZE // self.work_per_element, 1)
        return maximum(super().columns_per_task, minimum(round_up(per_thread, 16), MAX_TASK_COLUMNS))

    @property
    def scratch(self) -> Scratch:
        width = round_up(minimum(self.columns_per_task, self.layouts[0].shape[-1]), 16)
        return {} if self.along_rows else {"accumulators": (self.layouts[0].dtype, width)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        dtype = self.layouts[0].dtype
        identity = const(self.op.reduce.identity(dtype), dtype, frame.isa.lanes)
        for (result, *sources), length in self.rows(frame, task, operands):
            if self.along_rows:
                for element in loop(0, length):
                    accumulator = self._reduce_along(frame, [x.after(element).pointer for x in sources], identity)
                    result.after(element).pointer.store(accumulator)
            else:
                self._reduce_across(frame, result, sources, length, identity)

    def _values(
        self, frame: Frame, cursors: Sequence[Cursor], count: Index | None, positions: Callable[[], Value]
    ) -> Value:
        """Evaluates the formula on one vector.

        `positions` gives each lane's index along the reduced axis, if the op needs it.
        """
        inputs = [x.load(frame.isa.lanes, count) for x in cursors]
        return compute(self.op.formula, [*inputs, positions()] if self.op.uses_position else inputs, frame.isa)

    def _reduce_along(self, frame: Frame, sources: Sequence[Pointer], identity: Value) -> Value:
        """Returns one element of the result, from vectors that lie along the reduced axis."""
        lanes = frame.isa.lanes
        combine = ON_ANY_TYPE[self.op.reduce.combine]
        accumulator = Var(identity)
        shape = self.reduced[0].shape
        length = frame.size(shape[-1])
        stride = UNROLL * lanes

        def values_at(starts: Sequence[Cursor], position: Index, count: Index | None) -> Value:
            return self._values(
                frame, [x.after(position) for x in starts], count, lambda: iota(lanes, INT64) + position
            )

        for row in loop(0, frame.size(self.reduced[0].rows)):
            leading = frame.unravel(row, shape[:-1])
            whole = length // stride * stride
            starts = [frame.cursor(x, layout, leading, -1) for x, layout in zip(sources, self.reduced, strict=True)]
            for first in () if at_most(shape[-1], stride - 1) else loop(0, whole, stride):
                for start in filter(_is_dense, starts):
                    bytes_read = stride * start.pointer.dtype.itemsize
                    for line in range(PREFETCH_ALONG, PREFETCH_ALONG + bytes_read, ALIGNMENT):
                        ((start.pointer + first).cast(UINT8) + line).prefetch(level=2)
                parts = [values_at(starts, first + offset, None) for offset in range(0, stride, lanes)]
                accumulator.value = combine(accumulator.value, tree_reduce(combine, parts))
            for position, count in vector_loop(length - whole, lanes):
                x = values_at(starts, whole + position, count)
                x = x if count is None else select(iota(lanes, INT64) < count, x, identity)
                accumulator.value = combine(accumulator.value, x)
        return reduce_lanes(combine, accumulator.value)

    def _reduce_across(
        self, frame: Frame, result: Cursor, sources: Sequence[Cursor], length: Index, identity: Value
    ) -> None:
        """Stores `length` elements of the result, from vectors that lie along it."""
        lanes = frame.isa.lanes
        combine = ON_ANY_TYPE[self.op.reduce.combine]
        accumulators = self.scratch_array(frame, "accumulators")
        rows = frame.size(product(self.reduced[0].shape))

        def starts_of(row: Index) -> list[Cursor]:
            coordinates = frame.unravel(row, self.reduced[0].shape)
            pairs = zip(sources, self.reduced, strict=True)
            return [Cursor(frame.at(x.pointer, layout, coordinates), x.stride) for x, layout in pairs]

        def values_at(row: Index, starts: Sequence[Cursor], position: Index, count: Index | None) -> Value:
            cursors = [x.after(position) for x in starts]
            for cursor, layout in zip(cursors, self.reduced, strict=True):
                if _is_dense(cursor) and any(stride != 0 for stride in layout.strides):
                    (cursor.pointer.cast(UINT8) + PREFETCH_ACROSS).prefetch(level=1)
            return self._values(frame, cursors, count, lambda: index(row).splat(lanes))

        def add_rows(numbers: Sequence[Index]) -> None:
            rows_and_starts = [(row, starts_of(row)) for row in numbers]
            for position, count in vector_loop(length, lanes):
                parts = [values_at(row, starts, position, count) for row, starts in rows_and_starts]
                (accumulators + position).store(
                    combine((accumulators + position).load(lanes), tree_reduce(combine, parts))
                )

        for start in loop(0, length, lanes):
            (accumulators + start).store(identity)
        # The rows that are combined are far apart, so that each continues a long sequential stream of its own.
        for first in loop(0, rows // UNROLL):
            add_rows([first + i * (rows // UNROLL) for i in range(UNROLL)])
        for row in loop(rows // UNROLL * UNROLL, rows):
            add_rows([row])
        for position, count in vector_loop(length, lanes):
            result.after(position).store((accumulators + position).load(lanes), count)


def _is_dense(cursor: Cursor) -> bool:
    return isinstance(cursor.stride, int) and cursor.stride == 1
