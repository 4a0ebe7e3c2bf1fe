"""Products of a few rows with a large run-time matrix, which is read where it lies: packing it would cost more than
the arithmetic. A search over embeddings is one, and a decoder's attention to its past is two.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.attention import HeadKernel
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
"""Rows. Each takes its own load of every value, which a tile would share."""
WIDEST = 1024
"""Columns in a task, whose totals stay in L1."""
TOGETHER = 8
"""Rows of the matrix that are blended before they join the totals."""


def dots(frame: Frame, totals: Cursor, left: Cursor, right: Cursor, height: Index, depth: Index, width: Index) -> None:
    """totals = left @ right.T. Each cursor steps from row to row, and totals are written in whole vectors."""
    lanes = frame.isa.lanes
    for column in loop(0, width, lanes):
        others = [right.after(smaller(column + j, width - 1)).pointer for j in range(lanes)]
        for i in loop(0, height):
            sums = [Var(const(0, FLOAT32, lanes)) for _ in others]
            for step, count in vector_loop(depth, lanes):
                x = (left.after(i).pointer + step).load(lanes, count).to(FLOAT32)
                for total, other in zip(sums, others, strict=True):
                    total.value = fma(x, (other + step).load(lanes, count).to(FLOAT32), total.value)
            (totals.after(i).pointer + column).store(reduce_each(operator.add, [total.value for total in sums]))


def blend(frame: Frame, totals: Cursor, left: Cursor, right: Cursor, height: Index, depth: Index, width: Index) -> None:
    """The same for left @ right."""
    lanes, whole = frame.isa.lanes, depth // TOGETHER * TOGETHER

    def fold_in(steps: Sequence[Index]) -> None:
        for i in loop(0, height):
            weights = [left.after(i).pointer[step] for step in steps]
            for column, count in vector_loop(width, lanes):
                place = totals.after(i).pointer + column
                rows = [(right.after(step).pointer + column).load(lanes, count).to(FLOAT32) for step in steps]
                total = weights[0] * rows[0]
                for weight, row in zip(weights[1:], rows[1:], strict=True):
                    total = fma(weight, row, total)
                place.store(place.load(lanes) + total)

    for i in loop(0, height):
        for column in loop(0, width, lanes):
            (totals.after(i).pointer + column).store(const(0, FLOAT32, lanes))
    for first in loop(0, whole, TOGETHER):
        fold_in([first + step for step in range(TOGETHER)])
    for last in loop(whole, depth):
        fold_in([last])


@dataclass(frozen=True)
class Gemv(Kernel):
    """`left` has dense rows, and `right` dense rows or columns."""

    result: Layout
    left: Layout
    right: Layout

    @property
    def columns_per_task(self) -> Dim:
        """As wide as sharing allows, since memory is slow to hand over a narrow column."""
        *batch, depth, columns = self.right.shape
        shared = ceil_div(columns, ceil_div(THREADS, maximum(product(batch), 1)))
        return minimum(round_up(maximum(shared, ceil_div(GRAIN_SIZE, maximum(depth, 1))), 16), WIDEST)

    @property
    def grid(self) -> Shape:
        return *self.result.shape[:-2], ceil_div(self.result.shape[-1], self.columns_per_task)

    @property
    def scratch(self) -> Scratch:
        return {"totals": (FLOAT32, MAX_GEMV_ROWS * WIDEST)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *batch, part = frame.unravel(task, self.grid)
        (height, columns), depth = map(frame.size, self.result.shape[-2:]), frame.size(self.left.shape[-1])
        first = part * frame.size(self.columns_per_task)
        width, totals = (
            smaller(columns - first, frame.size(self.columns_per_task)),
            Cursor(self.scratch_array(frame, "totals"), WIDEST),
        )
        multiply, axis = (blend, -2) if self.right.has_dense_rows else (dots, -1)
        right = frame.cursor(operands[2], self.right, [*batch, 0, first], axis)
        multiply(frame, totals, frame.cursor(operands[1], self.left, batch, -2), right, height, depth, width)
        for i in loop(0, height):
            result = frame.cursor(operands[0], self.result, [*batch, i, first], -1)
            for column, count in vector_loop(width, frame.isa.lanes):
                result.after(column).store((totals.after(i).pointer + column).load(frame.isa.lanes), count)


@dataclass(frozen=True)
class GemvAttention(HeadKernel):
    """Scores lie a key to a lane, and are worked out in float32."""

    @property
    def grid(self) -> Shape:
        return self.query.shape[:2]

    @property
    def scratch(self) -> Scratch:
        return {
            "scores": (FLOAT32, MAX_GEMV_ROWS * round_up(self.key.shape[2], 16)),
            "totals": (FLOAT32, MAX_GEMV_ROWS * round_up(self.value.shape[3], 16)),
            "inverses": (FLOAT32, MAX_GEMV_ROWS),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        head, lanes, inverses = frame.unravel(task, self.grid), frame.isa.lanes, self.scratch_array(frame, "inverses")
        shared = [head[0], head[1] // self.op.gqa_group_size]
        result, query = frame.cursor(operands[0], self.result, head, 2), frame.cursor(operands[1], self.query, head, 2)
        key, value = frame.cursor(operands[2], self.key, shared, 2), frame.cursor(operands[3], self.value, shared, 2)
        queries, depth, keys, width = map(frame.size, (*self.query.shape[2:], *self.value.shape[2:]))
        scores = Cursor(self.scratch_array(frame, "scores"), frame.size(round_up(self.key.shape[2], 16)))
        totals = Cursor(self.scratch_array(frame, "totals"), frame.size(round_up(self.value.shape[3], 16)))

        dots(frame, scores, query, key, queries, depth, keys)
        for i in loop(0, queries):
            row = scores.after(i).pointer
            masks = [frame.cursor(x, layout, [*head, i], 3) for x, layout in zip(operands[4:], self.masks, strict=True)]
            for place, count in vector_loop(keys, lanes):
                given = [mask.after(place).load(lanes, count) for mask in masks]
                (row + place).store(self.score((row + place).load(lanes), given))
            total, _ = exponentiate(frame, row, row, keys, self.least_peak)
            inverses[i] = 1 / larger(total, 0.5)  # it is under 1 only with no keys
        blend(frame, totals, scores, value, queries, keys, width)
        for i in loop(0, queries):
            for place, count in vector_loop(width, lanes):
                blended = (totals.after(i).pointer + place).load(lanes) * inverses[i]
                blended = select(inverses[i].equals(inverses[i]), blended, 0) if self.op.zero_nan else blended
                (result.after(i).pointer + place).store(blended, count)
