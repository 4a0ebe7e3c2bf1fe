"""Kernels for tensors of any shape, type and strides: elementwise formulas, copies, gathers and cumulative sums.

They are the fallback that runs wherever lowering finds no faster pattern. Each goes along the last axis a vector at a
time, with a masked vector for the remainder.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Cursor, Frame, Kernel
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE, compute
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT64,
    Index,
    Pointer,
    Value,
    Var,
    both_ways,
    const,
    index,
    iota,
    reduce_lanes,
    return_,
    select,
    smaller,
    vector_loop,
    when,
)
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import Dim, Shape, ops
from palmtop.graph.dims import at_most, ceil_div, maximum, product

GRAIN_SIZE = 16384
"""Elements in a task: enough to be worth the half microsecond that it takes to hand a task to another core."""


@dataclass(frozen=True)
class StridedKernel(Kernel):
    """Visits several tensors of one shape together, the result first.

    A task is several short rows, or a part of a long one.
    """

    layouts: tuple[Layout, ...]

    @property
    def work_per_element(self) -> Dim:
        return 1

    @property
    def columns_per_task(self) -> Dim:
        return maximum(GRAIN_SIZE // 16 // self.work_per_element, 1) * 16

    @property
    def rows_per_task(self) -> Dim:
        return maximum(GRAIN_SIZE // maximum(self.layouts[0].shape[-1] * self.work_per_element, 1), 1)

    @property
    def grid(self) -> Shape:
        return ceil_div(self.layouts[0].rows, self.rows_per_task), ceil_div(
            self.layouts[0].shape[-1], self.columns_per_task
        )

    def rows(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> Iterator[tuple[list[Cursor], Index]]:
        """Yields, for each row of the task, a cursor into each tensor and the number of elements to visit."""
        shape, grid = self.layouts[0].shape, self.grid
        rows_per_task = frame.size(self.rows_per_task)
        row_block, column_block = frame.unravel(task, grid)
        first_row = row_block * rows_per_task
        first_column = 0
        length = frame.size(shape[-1])
        if grid[1] != 1:
            first_column = column_block * frame.size(self.columns_per_task)
            length = smaller(length - first_column, frame.size(self.columns_per_task))
        end_row = smaller(first_row + rows_per_task, frame.size(self.layouts[0].rows))
        for _, row in frame.loop_over(first_row, end_row, shape[:-1]):
            coordinates = [*row, first_column]
            pairs = zip(operands, self.layouts, strict=True)
            yield [frame.cursor(x, layout, coordinates, -1) for x, layout in pairs], length


@dataclass(frozen=True)
class Map(StridedKernel):
    """`result = formula(inputs)`. With an empty formula it is a copy."""

    formula: ops.Formula
    streams_from: int | None = None  # a result of so many bytes would not stay in any cache, and bypasses them

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes = frame.isa.lanes
        for cursors, length in self.rows(frame, task, operands):
            bypasses = self._bypasses_caches(frame, cursors[0].pointer)
            for position, count in vector_loop(length, lanes):
                result, *inputs = (cursor.after(position) for cursor in cursors)
                value = compute(self.formula, [x.load(lanes, count) for x in inputs], frame.isa)
                if bypasses is None or count is not None:
                    result.store(value, count)
                    continue
                for bypass_caches in both_ways(bypasses):
                    if bypass_caches:
                        result.pointer.store_nontemporal(value)
                    else:
                        result.store(value, count)

    def _bypasses_caches(self, frame: Frame, row: Pointer) -> Value | None:
        """Whether this row is written with non-temporal stores, or None if no row ever is."""
        result = self.layouts[0]
        size = product(result.shape) * result.dtype.itemsize
        if not self.streams_from or result.dtype != FLOAT32 or result.strides[-1] != 1:
            return None
        if at_most(size, self.streams_from - 1):
            return None
        return (index(frame.size(size)) >= self.streams_from) & (row.address & (ALIGNMENT - 1)).equals(0)


@dataclass(frozen=True)
class Gather(StridedKernel):
    """`result = table[indices]`. Operands: those three.

    All three layouts have the result's shape. The table's has a stride of zero along the axes that the indices supply.
    """

    table_rows: Dim
    row_stride: Dim
    wraps: bool  # a negative index counts from the end
    fault_number: int  # identifies this lookup to the host: see `abi.FAULT`

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes = frame.isa.lanes
        row_stride = frame.size(self.row_stride)
        for cursors, length in self.rows(frame, task, operands):
            whole_rows = self.layouts[2].strides[-1] == 0
            if whole_rows:
                offset = self._checked(frame, cursors[2].pointer.load(), None) * row_stride
            for position, count in vector_loop(length, lanes):
                result, table, indices = (cursor.after(position) for cursor in cursors)
                if whole_rows:
                    result.store((table.pointer + offset).load(lanes, count, table.stride), count)
                else:
                    offsets = self._checked(frame, indices.load(lanes, count), count) * row_stride
                    result.store(table.pointer.gather(offsets + iota(lanes, INT64) * table.stride, count), count)

    def _checked(self, frame: Frame, indices: Value, count: Index | None) -> Value:
        """Returns the indices with negative ones wrapped, if `wraps`.

        If one is outside the table, the task returns without using it, and records it in `Frame.fault` unless an
        earlier fault is there.
        """
        rows = frame.size(self.table_rows)
        wrapped = select(indices < 0, indices + rows, indices) if self.wraps else indices
        outside = (wrapped < 0) | (wrapped >= rows)
        if count is not None:
            outside &= iota(indices.lanes, INT64) < count
        with when(reduce_lanes(ON_ANY_TYPE[ops.bit_or], outside)):
            with when(frame.fault.compare_and_swap(0, self.fault_number)):
                largest = reduce_lanes(ON_ANY_TYPE[ops.maximum], select(outside, indices, -(2**63)))
                frame.fault[1], frame.fault[2] = largest, rows
            return_()
        return wrapped


@dataclass(frozen=True)
class WholeRowKernel(StridedKernel):
    """A strided kernel that never splits a row between tasks."""

    @property
    def columns_per_task(self) -> Dim:
        return maximum(self.layouts[0].shape[-1], 1)


@dataclass(frozen=True)
class CumSum(WholeRowKernel):
    """A cumulative sum along the last axis: a prefix scan within each vector, and a carry between vectors."""

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes = frame.isa.lanes
        zeros = const(0, self.layouts[0].dtype, lanes)
        for (result, source), length in self.rows(frame, task, operands):
            carry = Var(zeros)
            for position, count in vector_loop(length, lanes):
                sums = source.after(position).load(lanes, count)
                for shift in (1 << bit for bit in range(lanes.bit_length() - 1)):
                    sums += zeros.shuffle(range(lanes - shift, 2 * lanes - shift), sums)
                sums += carry.value
                result.after(position).store(sums, count)
                carry.value = sums.shuffle([lanes - 1] * lanes)


@dataclass(frozen=True)
class Arange(Kernel):
    """Writes `length` consecutive int64 values, beginning with `start`."""

    start: Dim
    length: Dim

    @property
    def grid(self) -> Shape:
        return ()

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for position, count in vector_loop(frame.size(self.length), frame.isa.lanes):
            numbers = iota(frame.isa.lanes, INT64) + (frame.size(self.start) + position)
            (operands[0].cast(INT64) + position).store(numbers, count)
