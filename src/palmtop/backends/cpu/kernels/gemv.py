"""GEMV kernels: products of a few rows with a large matrix that is known only at run time.

The matrix is read once, where it lies, since packing it would cost more than the arithmetic. If its columns are dense,
each result is a dot product. If its rows are dense, each row of results is a weighted sum of them. A search over
embeddings is one such product, and a decoder's attention to its KV cache is two.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.attention import AttentionKernel
from palmtop.backends.cpu.kernels.base import THREADS, Cursor, Frame, Kernel, Scratch
from palmtop.backends.cpu.kernels.softmax import exponentiate
from palmtop.backends.cpu.kernels.strided import GRAIN_SIZE
from palmtop.backends.cpu.lang import (
    FLOAT32,
    Index,
    Pointer,
    Value,
    Var,
    const,
    fma,
    larger,
    loop,
    reduce_each,
    select,
    smaller,
    vector_loop,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Dim, Shape
from palmtop.graph.dims import ceil_div, maximum, minimum, product, round_up

MAX_GEMV_ROWS = 4
"""With more rows a GEMM is faster: here each row loads every element of the matrix, where a tile shares the load."""
MAX_TASK_COLUMNS = 1024
"""The sums of so many columns stay in L1."""
ROW_UNROLL = 8
"""Rows of the matrix that are weighted and added in registers before they are added to the sums in memory."""


def dot_products(
    frame: Frame, sums: Cursor, left: Cursor, right: Cursor, height: Index, depth: Index, width: Index
) -> None:
    """`sums = left @ right.T`, where M, K and N are `height`, `depth` and `width`.

    Each cursor steps from row to row. The sums are written in whole vectors, so their rows must be padded.
    """
    lanes = frame.isa.lanes
    for column in loop(0, width, lanes):
        right_rows = [right.after(smaller(column + j, width - 1)).pointer for j in range(lanes)]
        for i in loop(0, height):
            accumulators = [Var(const(0, FLOAT32, lanes)) for _ in right_rows]
            for k, count in vector_loop(depth, lanes):
                x = (left.after(i).pointer + k).load(lanes, count).to(FLOAT32)
                for accumulator, right_row in zip(accumulators, right_rows, strict=True):
                    accumulator.value = fma(x, (right_row + k).load(lanes, count).to(FLOAT32), accumulator.value)
            (sums.after(i).pointer + column).store(reduce_each(operator.add, [x.value for x in accumulators]))


def weighted_sums(
    frame: Frame, sums: Cursor, left: Cursor, right: Cursor, height: Index, depth: Index, width: Index
) -> None:
    """`sums = left @ right`, with the arguments of `dot_products`."""
    lanes = frame.isa.lanes
    unrolled_depth = depth // ROW_UNROLL * ROW_UNROLL

    def add_rows(steps: Sequence[Index]) -> None:
        for i in loop(0, height):
            weights = [left.after(i).pointer[step] for step in steps]
            for column, count in vector_loop(width, lanes):
                address = sums.after(i).pointer + column
                rows = [(right.after(step).pointer + column).load(lanes, count).to(FLOAT32) for step in steps]
                total = weights[0] * rows[0]
                for weight, row in zip(weights[1:], rows[1:], strict=True):
                    total = fma(weight, row, total)
                address.store(address.load(lanes) + total)

    for i in loop(0, height):
        for column in loop(0, width, lanes):
            (sums.after(i).pointer + column).store(const(0, FLOAT32, lanes))
    for first in loop(0, unrolled_depth, ROW_UNROLL):
        add_rows([first + step for step in range(ROW_UNROLL)])
    for last in loop(unrolled_depth, depth):
        add_rows([last])


@dataclass(frozen=True)
class Gemv(Kernel):
    """`result = left @ right` for at most `MAX_GEMV_ROWS` rows. Operands: those three.

    `left` has dense rows, and `right` has dense rows or dense columns. A task computes a range of columns.
    """

    result: Layout
    left: Layout
    right: Layout

    @property
    def columns_per_task(self) -> Dim:
        """As many as still gives every thread a task, since a narrow strip of a matrix is slow to read from memory."""
        *batch, depth, columns = self.right.shape
        per_thread = ceil_div(columns, ceil_div(THREADS, maximum(product(batch), 1)))
        return minimum(round_up(maximum(per_thread, ceil_div(GRAIN_SIZE, maximum(depth, 1))), 16), MAX_TASK_COLUMNS)

    @property
    def grid(self) -> Shape:
        return *self.result.shape[:-2], ceil_div(self.result.shape[-1], self.columns_per_task)

    @property
    def scratch(self) -> Scratch:
        return {"sums": (FLOAT32, MAX_GEMV_ROWS * MAX_TASK_COLUMNS)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *batch, part = frame.unravel(task, self.grid)
        height, columns = map(frame.size, self.result.shape[-2:])
        depth = frame.size(self.left.shape[-1])
        first = part * frame.size(self.columns_per_task)
        width = smaller(columns - first, frame.size(self.columns_per_task))
        sums = Cursor(self.scratch_array(frame, "sums"), MAX_TASK_COLUMNS)
        multiply, axis = (weighted_sums, -2) if self.right.has_dense_rows else (dot_products, -1)
        right = frame.cursor(operands[2], self.right, [*batch, 0, first], axis)
        multiply(frame, sums, frame.cursor(operands[1], self.left, batch, -2), right, height, depth, width)
        for i in loop(0, height):
            result = frame.cursor(operands[0], self.result, [*batch, i, first], -1)
            for column, count in vector_loop(width, frame.isa.lanes):
                result.after(column).store((sums.after(i).pointer + column).load(frame.isa.lanes), count)


@dataclass(frozen=True)
class GemvAttention(AttentionKernel):
    """Attention for at most `MAX_GEMV_ROWS` queries, as in decoding. A task is one head.

    It computes each query's whole row of scores in float32, with one key in each lane, takes their softmax, and sums
    the values with those weights.
    """

    @property
    def grid(self) -> Shape:
        return self.query.shape[:2]

    @property
    def scratch(self) -> Scratch:
        return {
            "scores": (FLOAT32, MAX_GEMV_ROWS * round_up(self.key.shape[2], 16)),
            "sums": (FLOAT32, MAX_GEMV_ROWS * round_up(self.value.shape[3], 16)),
            "inverses": (FLOAT32, MAX_GEMV_ROWS),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        lanes = frame.isa.lanes
        head = frame.unravel(task, self.grid)
        inverses = self.scratch_array(frame, "inverses")  # of the softmax's denominator, for each query
        kv_head = [head[0], head[1] // self.op.gqa_group_size]
        result = frame.cursor(operands[0], self.result, head, 2)
        query = frame.cursor(operands[1], self.query, head, 2)
        key = frame.cursor(operands[2], self.key, kv_head, 2)
        value = frame.cursor(operands[3], self.value, kv_head, 2)
        queries, key_width = map(frame.size, self.query.shape[2:])
        keys, value_width = map(frame.size, self.value.shape[2:])
        scores = Cursor(self.scratch_array(frame, "scores"), frame.size(round_up(self.key.shape[2], 16)))
        sums = Cursor(self.scratch_array(frame, "sums"), frame.size(round_up(self.value.shape[3], 16)))

        dot_products(frame, scores, query, key, queries, key_width, keys)
        for i in loop(0, queries):
            row = scores.after(i).pointer
            masks = [frame.cursor(x, layout, [*head, i], 3) for x, layout in zip(operands[4:], self.masks, strict=True)]
            for position, count in vector_loop(keys, lanes):
                mask_values = [mask.after(position).load(lanes, count) for mask in masks]
                (row + position).store(self.score((row + position).load(lanes), mask_values))
            total, _ = exponentiate(frame, row, row, keys, self.initial_max)
            inverses[i] = 1 / larger(total, 0.5)  # the total is under 1 only if no key is visible
        weighted_sums(frame, sums, scores, value, queries, keys, value_width)
        for i in loop(0, queries):
            for position, count in vector_loop(value_width, lanes):
                output = (sums.after(i).pointer + position).load(lanes) * inverses[i]
                output = select(inverses[i].equals(inverses[i]), output, 0) if self.op.zero_nan else output
                (result.after(i).pointer + position).store(output, count)
