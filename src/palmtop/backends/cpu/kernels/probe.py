"""The kernel of `ops.Probe`: minimal loops that saturate the arithmetic units or the memory, to measure their peaks."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Dot
from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel, Scratch
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    INT64,
    Index,
    Pointer,
    Value,
    Var,
    const,
    larger,
    loop,
    select,
    smaller,
    tree_reduce,
    when,
    while_,
)
from palmtop.graph import Shape, ops

TASKS_PER_THREAD = 16
"""Each thread has several tasks, so that fast cores take over from slow ones, as they do in a model."""
UNROLL = 8
LINE_WORDS, PAGE_WORDS = 16, 1024
FILLER = 0x3A003A00
"""These bits are a small, normal number in every type of float."""
FILLED_MARK = 0x70616C6D746F7021
"""Marks a thread's scratch once it is written. Until then its pages may all be the system's one page of zeros."""


@dataclass(frozen=True)
class Probe(Kernel):
    """Operands: the amount of each work that was done, and the amount that was asked for.

    Each thread sweeps its own share of a working set, in its scratch.
    """

    works: tuple[ops.Work, ...]

    @property
    def grid(self) -> Shape:
        return (THREADS * TASKS_PER_THREAD,)

    @property
    def scratch(self) -> Scratch:
        sweeps = [work for work in self.works if isinstance(work, ops.Traffic)]
        working_set = max((work.working_set for work in sweeps), default=0)
        arrays = max((work.reads + work.writes for work in sweeps), default=1)
        return {
            "words": (INT32, working_set // 4 // THREADS + arrays * PAGE_WORDS),
            "sums": (INT32, PAGE_WORDS),
            "positions": (INT64, len(self.works)),  # where each sweep stopped
            "mark": (INT64, 1),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        done, amounts = (operand.cast(FLOAT32) for operand in operands)
        tasks = frame.size(self.grid[0]).to(FLOAT32)
        self._fill(frame)
        for number, work in enumerate(self.works):
            task_amount = amounts[number] / tasks
            amount_done = Var(const(0, FLOAT32))
            with when(task_amount > 0):
                if isinstance(work, ops.Traffic):
                    resume_at = self.scratch_array(frame, "positions") + number
                    amount_done.value = self._sweep(frame, work, resume_at, task_amount)
                elif FORMATS[work.precision].dot in frame.isa.dots:
                    dot = frame.isa.dots[FORMATS[work.precision].on(frame.isa).dot]
                    amount_done.value = self._multiply(frame, dot, task_amount)
            with when(task.equals(0)):
                done[number] = amount_done.value * tasks

    def _fill(self, frame: Frame) -> None:
        """Writes to this thread's working set, the first time that the thread runs."""
        lanes = frame.isa.lanes
        mark = self.scratch_array(frame, "mark")
        with when(~mark[0].equals(FILLED_MARK)):
            for position in loop(0, frame.size(self.scratch["words"][1]), lanes):
                (self.scratch_array(frame, "words") + position).store(const(FILLER, INT32, lanes))
            for number in loop(0, len(self.works)):
                self.scratch_array(frame, "positions")[number] = 0
            mark[0] = FILLED_MARK

    def _multiply(self, frame: Frame, dot: Dot, operations: Value) -> Value:
        """Runs independent chains of `dot` for at least so many `operations`, and returns how many it did."""
        lanes = frame.isa.lanes
        words = self.scratch_array(frame, "words")
        chains = frame.isa.registers * 3 // 4 - dot.temporaries
        per_iteration = 2 * chains * lanes * dot.values_per_word * dot.rows
        iterations = _iterations(operations, per_iteration)
        left = words.load(lanes).bits(dot.left)
        accumulators = [Var((words + (i + 1) * lanes).load(lanes).bits(dot.register_type)) for i in range(chains)]
        for _ in loop(0, iterations):
            for accumulator in accumulators:
                # Where the product takes several instructions, LLVM would hoist them if its operands never changed.
                right = accumulator.value if dot.temporaries else left
                accumulator.value = dot.emit(accumulator.value, left, right.bits(dot.right))
        for i, accumulator in enumerate(accumulators):
            (self.scratch_array(frame, "sums") + i * lanes).store(accumulator.value.bits(INT32))
        return iterations.to(FLOAT32) * per_iteration

    def _sweep(self, frame: Frame, work: ops.Traffic, resume_at: Pointer, size: Value) -> Value:
        """Moves at least `size` bytes, going on from where the last sweep stopped, and returns how many it moved."""
        lanes = frame.isa.lanes
        arrays = work.reads + work.writes
        stride = UNROLL * lanes
        is_nontemporal = work.bypass_caches and frame.isa.architecture.needs_nontemporal_stores
        length = larger(frame.size(work.working_set // 4 // arrays // THREADS) // stride, 1) * stride
        prefetches = work.bypass_caches and not work.writes  # they would only hinder stores
        # The arrays start at the same offset in a page, so that no load aliases a store just before it (4K aliasing).
        spacing = (length + (PAGE_WORDS - 1)) & -PAGE_WORDS
        starts = [self.scratch_array(frame, "words") + i * spacing for i in range(arrays)]
        words = _iterations(size, 4 * arrays * stride) * stride
        checksums = [Var(const(0, INT32, lanes)) for _ in range(UNROLL)]

        def visit(position: Index, accumulator: Var) -> None:
            value = tree_reduce(operator.or_, [(start + position).load(lanes) for start in starts[: work.reads]])
            for start in starts[work.reads :]:
                if is_nontemporal:
                    (start + position).store_nontemporal(value)
                else:
                    (start + position).store(value)
            if not work.writes:
                accumulator.value |= value

        remaining = Var(words)
        first = Var(resume_at[0])
        with while_(lambda: remaining.value > 0):
            end = smaller(first.value + remaining.value, length)
            for position in loop(first.value, end, stride):
                for i, accumulator in enumerate(checksums):
                    if prefetches and i * lanes % LINE_WORDS == 0:
                        for start in starts:
                            (start + position + (2 * PAGE_WORDS + i * lanes)).prefetch(level=2)
                    visit(position + i * lanes, accumulator)
            remaining.value -= end - first.value
            first.value = select(end < length, end, 0)
        resume_at[0] = first.value
        self.scratch_array(frame, "sums").store(
            tree_reduce(operator.or_, [accumulator.value for accumulator in checksums])
        )
        return words.to(FLOAT32) * (4 * arrays)


def _iterations(amount: Value, per_iteration: int) -> Value:
    return (amount / per_iteration).to(INT64) + 1
