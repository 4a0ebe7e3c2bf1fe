"""Kernels for any shape, type and strides."""

import operator
from dataclasses import dataclass
from functools import partial, reduce

from palmtop.backends.lowering.layout import Layout
from palmtop.backends.shaders.arithmetic import types
from palmtop.backends.shaders.arithmetic.pointwise import apply, compute
from palmtop.backends.shaders.arithmetic.word_pair import WordPair
from palmtop.backends.shaders.kernels.base import (  # fmt: skip
    THREADS,
    Kernel,
    NumberVar,
    Tensor,
    one_thread_each,
    threads_for,
    workgroup_reduce,
)
from palmtop.backends.shaders.lang import (  # fmt: skip
    I32,
    U32,
    Index,
    Memory,
    Var,
    barrier,
    const,
    loop,
    return_if,
    shared,
    size,
    smaller,
    unravel,
    when,
    workgroup,
)
from palmtop.backends.shaders.plan import INDEX_FAULT, LOOP_FAULT, MAX_SIZE
from palmtop.backends.shaders.target import MAX_SAFE_ITERATIONS
from palmtop.graph import Dim, DType, dims, ops

CHUNK = 1 << 14
"""A reduction of more elements takes two stages, so that many workgroups share it and no thread's loop is long."""


@dataclass(frozen=True)
class Map(Kernel):
    """result = formula(inputs), all of one shape. With an empty formula it copies."""

    formula: ops.Formula

    def emit(self, *operands: Tensor) -> None:
        result, *inputs = (x.in_lanes(4 if operands[0].is_aligned else 1) for x in operands)
        *leading, last = one_thread_each((*result.shape[:-1], result.length))
        result.at(*leading).store(last, compute(self.formula, [x.at(*leading).load(last) for x in inputs]))


@dataclass(frozen=True)
class Pack(Kernel):
    """Packs a widened tensor into the narrow type that the caller expects. Each thread writes one word."""

    dtype: DType

    def emit(self, result: Tensor, source: Tensor) -> None:
        count = dims.product(source.shape)
        bits = 8 * self.dtype.itemsize
        per_word = 32 // bits
        (word,) = one_thread_each([dims.ceil_div(count, per_word)])
        parts = []
        for part in range(per_word):
            *leading, last = unravel(smaller(word * per_word + part, size(count - 1)), source.shape)
            x = source.at(*leading).load(last)
            narrow = types.half_bits(x) if self.dtype.kind == "f" else x.bits(U32) & (2**bits - 1)
            parts.append(narrow << (bits * part))
        Memory.bound(result.binding, U32)[word] = reduce(operator.or_, parts)


@dataclass(frozen=True)
class Arange(Kernel):
    """Writes start, start + 1, ... in int64."""

    start: Dim

    def emit(self, result: Tensor) -> None:
        (position,) = one_thread_each(result.shape)
        first = size(self.start)
        start = WordPair.number(first) if isinstance(first, int) else WordPair.extended(first)
        result.at().store(position, start + WordPair.extended(const(position, I32)))


@dataclass(frozen=True)
class Gather(Kernel):
    """result = table[indices]. The table's layout has no stride along the axes that the indices supply.

    A table too large for one buffer is looked up in one dispatch for each part, which holds `part_rows` rows.
    """

    rows: Dim  # of the whole table
    row_stride: Dim
    wraps: bool
    lookup: int  # its number in the plan's list, for an error to name
    first_row: int
    part_rows: Dim

    def emit(self, result: Tensor, fault: Tensor, table: Tensor, indices: Tensor) -> None:
        whole_rows = indices.layout.strides[-1] == 0 and self.row_stride % 4 == 0
        lanes = 4 if whole_rows and result.is_aligned and table.is_aligned else 1
        result, table = result.in_lanes(lanes), table.in_lanes(lanes)
        *leading, last = one_thread_each((*result.shape[:-1], result.length))
        index = indices.at(*leading).load(last)
        rows = const(size(self.rows), I32)
        wrapped = (index + WordPair.extended(rows)).where(index.is_negative, index) if self.wraps else index
        outside = (wrapped.high > 0) | (wrapped.low >= rows.bits(U32))
        with when(outside):
            record = Memory.bound(fault.binding, U32, atomic=True)
            with when(record.exchange(0, const(INDEX_FAULT, U32)).equals(0)):  # only the first is reported
                for word, value in enumerate((const(self.lookup, U32), index.low, index.high, rows.bits(U32)), 1):
                    record.exchange(word, value)
        row = wrapped.low - self.first_row
        return_if(outside | (row >= const(size(self.part_rows), I32).bits(U32)))
        found = table.at(*leading).moved(row.bits(I32) * size(self.row_stride // lanes))
        result.at(*leading).store(last, found.load(last))


@dataclass(frozen=True)
class CheckLoops(Kernel):
    """Records a fault if the driver ends a long loop early."""

    def emit(self, fault: Tensor) -> None:
        workgroup(1, 1)
        wanted = 2 * MAX_SAFE_ITERATIONS
        made = Var(const(0, I32))
        for _ in loop(0, wanted):
            made.value += 1
        with when(made.value < wanted):
            fault.set_element(0, const(LOOP_FAULT, U32))


@dataclass(frozen=True)
class Reduce(Kernel):
    """Reduces a formula of the sources. Their own layouts are of the kept axes, and `reduced` has the others.

    Neighbouring threads read neighbouring elements, whether those belong to one result or to several.
    With `in_chunks`, the result's first axis counts chunks of those elements, and each is reduced on its own.
    """

    op: ops.ReduceFormula
    dtype: DType
    reduced: tuple[Layout, ...]
    in_chunks: bool = False

    def emit(self, *operands: Tensor) -> None:
        dtype = self.dtype
        count = dims.product(self.reduced[0].shape)
        strides_fit = all(stride % 4 == 0 for layout in self.reduced for stride in layout.strides)
        lanes = 4 if strides_fit and all(x.is_aligned for x in operands) and not self.op.uses_position else 1
        result, *sources = (x.in_lanes(lanes) for x in operands)
        shape = (*result.shape[:-1], result.length)
        elements = dims.product(shape)
        # A workgroup computes `results_per_group` results, and `parts` threads share each one.
        side_by_side = 1 if any(layout.strides[-1] == 1 for layout in self.reduced) else threads_for(elements, 4)
        parts = threads_for(dims.ceil_div(count, 8), THREADS // side_by_side)
        results_per_group = THREADS // parts
        group, thread = workgroup(THREADS, dims.ceil_div(elements, results_per_group))
        part, own_result = unravel(thread, (parts, results_per_group))
        element = group * results_per_group + own_result
        *leading, last = unravel(smaller(element, size(elements - 1)), shape)

        combine = partial(apply, self.op.reduce.combine, dtype)
        lines = [x.at(*leading) for x in sources]
        total = NumberVar(types.literal(self.op.reduce.identity(dtype), dtype), lanes)
        start, stop = part, size(count)
        if self.in_chunks:
            first = const(leading[0], I32) * CHUNK
            start, stop = first + part, first + smaller(stop - first, CHUNK)
        longest = min(dims.bounds(count)[1], MAX_SIZE // CHUNK + 1)  # a second stage may have that many chunks
        for position in loop(start, stop, parts, longest=int(longest)):
            coordinates = unravel(position, self.reduced[0].shape)
            inputs = []
            for line, layout in zip(lines, self.reduced, strict=True):
                pairs = zip(coordinates, layout.strides, strict=True)
                distance: Index = sum(i * size(stride // lanes) for i, stride in pairs)
                inputs.append(line.moved(distance).load(last))
            if self.op.uses_position:
                inputs.append(WordPair.extended(const(position, I32)))
            total.value = combine(total.value, compute(self.op.formula, inputs))
        (value,) = workgroup_reduce([total.value], combine, thread, parts, results_per_group)
        with when((element < size(elements)) & (thread < results_per_group)):
            result.at(*leading).store(last, value)


@dataclass(frozen=True)
class CumSum(Kernel):
    """A running sum along the last axis. Each thread sums a segment, then rescans it from the earlier ones' total."""

    dtype: DType

    def emit(self, result: Tensor, source: Tensor) -> None:
        length = source.shape[-1]
        add = partial(apply, ops.add, self.dtype)
        threads = threads_for(dims.ceil_div(length, 8))
        row, thread = workgroup(threads, source.layout.rows)
        segment = dims.ceil_div(length, threads)
        start, stop = thread * size(segment), smaller((thread + 1) * size(segment), size(length))
        line = source.row(row)
        zero = types.literal(0, self.dtype)

        own = NumberVar(zero)
        for position in loop(start, stop, longest=segment):
            own.value = add(own.value, line.load(position))
        sums = [shared(word.dtype, 1, threads) for word in types.words(zero)]
        for array, word in zip(sums, types.words(own.value), strict=True):
            array[thread] = word
        barrier()
        total = NumberVar(zero)
        for earlier in loop(0, thread, longest=threads):
            total.value = add(total.value, types.from_words([array[earlier] for array in sums], self.dtype))
        for position in loop(start, stop, longest=segment):
            total.value = add(total.value, line.load(position))
            result.row(row).store(position, total.value)
