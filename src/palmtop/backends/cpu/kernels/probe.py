"""The kernel of `ops.Probe`: the barest loops that keep the arithmetic units, or the way to memory, full."""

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
"""So that fast cores take over from slow ones, as they do in a model."""
UNROLL = 8
LINE_WORDS, PAGE_WORDS = 16, 1024
FILLER = 0x3A003A00
"""Small and normal as any type of float."""
FILLED = 0x70616C6D746F7021
"""Marks a thread's scratch once it is written. Until then its pages may all be the system's one page of zeros."""


@dataclass(frozen=True)
class Probe(Kernel):
    """Operands: the amounts done, and those asked for. Each thread sweeps its own share of a working set."""

    works: tuple[ops.Work, ...]

    @property
    def grid(self) -> Shape:
        return (THREADS * TASKS_PER_THREAD,)

    @property
    def scratch(self) -> Scratch:
        sweeps = [work for work in self.works if isinstance(work, ops.Traffic)]
        most = max((work.working_set for work in sweeps), default=0)
        arrays = max((work.reads + work.writes for work in sweeps), default=1)
        return {
            "words": (INT32, most // 4 // THREADS + arrays * PAGE_WORDS),
            "sums": (INT32, PAGE_WORDS),
            "places": (INT64, len(self.works)),  # where each sweep has got to
            "mark": (INT64, 1),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        done, amounts = (operand.cast(FLOAT32) for operand in operands)
        tasks = frame.size(self.grid[0]).to(FLOAT32)
        self._fill(frame)
        for number, work in enumerate(self.works):
            share, did = amounts[number] / tasks, Var(const(0, FLOAT32))
            with when(share > 0):
                if isinstance(work, ops.Traffic):
                    did.value = self._sweep(frame, work, self.scratch_array(frame, "places") + number, share)
                elif (form := FORMATS[work.precision]).dot in frame.isa.dots:
                    did.value = self._multiply(frame, frame.isa.dots[form.on(frame.isa).dot], share)
            with when(task.equals(0)):
                done[number] = did.value * tasks

    def _fill(self, frame: Frame) -> None:
        mark, lanes = self.scratch_array(frame, "mark"), frame.isa.lanes
        with when(~mark[0].equals(FILLED)):
            for position in loop(0, frame.size(self.scratch["words"][1]), lanes):
                (self.scratch_array(frame, "words") + position).store(const(FILLER, INT32, lanes))
            for number in loop(0, len(self.works)):
                self.scratch_array(frame, "places")[number] = 0
            mark[0] = FILLED

    def _multiply(self, frame: Frame, dot: Dot, operations: Value) -> Value:
        lanes, words = frame.isa.lanes, self.scratch_array(frame, "words")
        chains = frame.isa.registers * 3 // 4 - dot.temporaries
        a_round = 2 * chains * lanes * dot.values_per_word * dot.rows
        rounds = _rounds(operations, a_round)
        left = words.load(lanes).bits(dot.left)
        sums = [Var((words + (i + 1) * lanes).load(lanes).bits(dot.register_type)) for i in range(chains)]
        for _ in loop(0, rounds):
            for total in sums:
                # Several instructions in place of one would be hoisted out of the loop if their operands were fixed.
                right = total.value if dot.temporaries else left
                total.value = dot.emit(total.value, left, right.bits(dot.right))
        for i, total in enumerate(sums):
            (self.scratch_array(frame, "sums") + i * lanes).store(total.value.bits(INT32))
        return rounds.to(FLOAT32) * a_round

    def _sweep(self, frame: Frame, work: ops.Traffic, place: Pointer, size: Value) -> Value:
        lanes, arrays = frame.isa.lanes, work.reads + work.writes
        stride, streams = UNROLL * lanes, work.bypass_caches and frame.isa.architecture.needs_nontemporal_stores
        length = larger(frame.size(work.working_set // 4 // arrays // THREADS) // stride, 1) * stride
        # The arrays start at the same place in a page, so that no load seems to depend on a store just before it.
        spacing = (length + (PAGE_WORDS - 1)) & -PAGE_WORDS
        starts = [self.scratch_array(frame, "words") + i * spacing for i in range(arrays)]
        words = _rounds(size, 4 * arrays * stride) * stride
        seen = [Var(const(0, INT32, lanes)) for _ in range(UNROLL)]

        def visit(position: Index, total: Var) -> None:
            value = tree_reduce(operator.or_, [(start + position).load(lanes) for start in starts[: work.reads]])
            for start in starts[work.reads :]:
                (start + position).store_nontemporal(value) if streams else (start + position).store(value)
            if not work.writes:
                total.value |= value

        left, first = Var(words), Var(place[0])
        with while_(lambda: left.value > 0):
            end = smaller(first.value + left.value, length)
            for position in loop(first.value, end, stride):
                for i, total in enumerate(seen):
                    if work.bypass_caches and not work.writes and i * lanes % LINE_WORDS == 0:  # it only hinders stores
                        for start in starts:
                            (start + position + (2 * PAGE_WORDS + i * lanes)).prefetch(level=2)
                    visit(position + i * lanes, total)
            left.value -= end - first.value
            first.value = select(end < length, end, 0)
        place[0] = first.value
        self.scratch_array(frame, "sums").store(tree_reduce(operator.or_, [total.value for total in seen]))
        return words.to(FLOAT32) * (4 * arrays)


def _rounds(amount: Value, a_round: int) -> Value:
    return (amount / a_round).to(INT64) + 1
