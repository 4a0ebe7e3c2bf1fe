"""Kernels for any shape, type and strides: what runs where no faster pattern was found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Cursor, Frame, Kernel
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE, compute
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    INT64,
    Index,
    Pointer,
    Value,
    Var,
    const,
    index,
    iota,
    reduce_lanes,
    return_,
    select,
    smaller,
    switch,
    vector_loop,
    when,
)
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import Dim, Shape, ops
from palmtop.graph.dims import at_most, ceil_div, maximum, product

GRAIN_SIZE = 16384
"""Elements in a task: enough that handing it to another core, about half a microsecond, is worth it."""


@dataclass(frozen=True)
class StridedKernel(Kernel):
    """Visits tensors of one shape together. A task is several short rows, or a stretch of a long one."""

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
        """For each row of the task, a cursor into each tensor and the number of elements to visit."""
        shape, together, grid = self.layouts[0].shape, frame.size(self.rows_per_task), self.grid
        down, across = frame.unravel(task, grid)
        first, start, length = down * together, 0, frame.size(shape[-1])
        if grid[1] != 1:
            start = across * frame.size(self.columns_per_task)
            length = smaller(length - start, frame.size(self.columns_per_task))
        for _, row in frame.loop_over(first, smaller(first + together, frame.size(self.layouts[0].rows)), shape[:-1]):
            place = [*row, start]
            pairs = zip(operands, self.layouts, strict=True)
            yield [frame.cursor(x, layout, place, -1) for x, layout in pairs], length


@dataclass(frozen=True)
class Map(StridedKernel):
    """result = formula(inputs). With an empty formula it copies."""

    formula: ops.Formula
    streams_from: int | None = None  # the bytes of a result that no cache would keep, which then goes past them

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes = frame.isa.lanes
        for cursors, length in self.rows(frame, task, operands):
            streams = self._streams(frame, cursors[0].pointer)
            for position, count in vector_loop(length, lanes):
                result, *inputs = (cursor.after(position) for cursor in cursors)
                value = compute(self.formula, [x.load(lanes, count) for x in inputs], frame.isa)
                if streams is None or count is not None:
                    result.store(value, count)
                    continue
                for bypass_caches in switch(streams.to(INT32), (0, 1)):
                    result.pointer.store_nontemporal(value) if bypass_caches else result.store(value, count)

    def _streams(self, frame: Frame, row: Pointer) -> Value | None:
        """Whether this row is written past the caches, or None if none ever is."""
        result = self.layouts[0]
        size = product(result.shape) * result.dtype.itemsize
        if not self.streams_from or result.dtype != FLOAT32 or result.strides[-1] != 1:
            return None
        if at_most(size, self.streams_from - 1):
            return None
        return (index(frame.size(size)) >= self.streams_from) & (row.address & (ALIGNMENT - 1)).equals(0)


@dataclass(frozen=True)
class Gather(StridedKernel):
    """result = table[indices]. The table's layout has no stride along the axes that the indices supply."""

    table_rows: Dim
    row_stride: Dim
    wraps: bool
    fault_number: int

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes, row_stride = frame.isa.lanes, frame.size(self.row_stride)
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
        """Records the model's first index outside its table, and abandons the task before it is used."""
        rows = frame.size(self.table_rows)
        places = select(indices < 0, indices + rows, indices) if self.wraps else indices
        outside = (places < 0) | (places >= rows)
        if count is not None:
            outside &= iota(indices.lanes, INT64) < count
        with when(reduce_lanes(ON_ANY_TYPE[ops.bit_or], outside)):
            with when(frame.fault.compare_and_swap(0, self.fault_number)):
                largest = reduce_lanes(ON_ANY_TYPE[ops.maximum], select(outside, indices, -(2**63)))
                frame.fault[1], frame.fault[2] = largest, rows
            return_()
        return places


@dataclass(frozen=True)
class WholeRowKernel(StridedKernel):
    """No row is split between tasks."""

    @property
    def columns_per_task(self) -> Dim:
        return maximum(self.layouts[0].shape[-1], 1)


@dataclass(frozen=True)
class CumSum(WholeRowKernel):
    """Along the last axis: within a vector by doubling shifts, and between vectors by a carry."""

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
    """start, start + 1, ... in int64."""

    start: Dim
    length: Dim

    @property
    def grid(self) -> Shape:
        return ()

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for position, count in vector_loop(frame.size(self.length), frame.isa.lanes):
            numbers = iota(frame.isa.lanes, INT64) + (frame.size(self.start) + position)
            (operands[0].cast(INT64) + position).store(numbers, count)
