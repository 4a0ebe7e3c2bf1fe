"""The K loop of every matrix product: a tile of accumulators in registers, fed by one multiply-accumulate instruction.

Operands are addressed in 32-bit words. A word holds `Dot.values_per_word` consecutive values along K (one float32, two
bfloat16 or four int8), and a *step* advances K by one word. In each step the loop loads a few vectors of the right
operand's columns, broadcasts one word of each left row, and adds their outer product to the accumulators.

The loop has three forms, chosen by the instruction set: a plain one that LLVM schedules, an unrolled one in fixed order
for a browser's compiler, and a software-pipelined one for Arm, whose little cores execute in order.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.lang import BFLOAT16, INT32, Index, Pointer, Value, Var, dialect, halves, loop, pinned, unary
from palmtop.backends.cpu.lang.pipeline import Instruction, Load, pipelined

LONG_UNROLL = 8
"""Steps in an iteration of the pipelined loop: enough to make the loop's overhead negligible on a dual-issue core."""
JIT_UNROLL = 4
"""Steps in an iteration for a browser, which computes addresses and checks the stack in every iteration."""

IterationHook: TypeAlias = Callable[[Value, int], None]
"""Writes further code, such as prefetches, into the loop. It is given an iteration's first step and number of steps."""


class Matrix(NamedTuple):
    """A matrix of 32-bit words, whose rows are `stride` words apart."""

    pointer: Pointer
    stride: Index

    def row(self, number: Index) -> Pointer:
        return self.pointer.cast(INT32) + number * self.stride

    def below(self, rows: Index) -> "Matrix":
        """The same matrix without its first `left_load`."""
        return Matrix(self.row(rows), self.stride)


class LeftOperand(NamedTuple):
    """Says where the left operand's words are.

    For a matrix instruction, one of its rows stands for `Dot.left_load` real ones, whose runs are interleaved.
    """

    word: Callable[[int, Index], Pointer]  # word(row, step) is the address of that word
    transposed: bool = False  # consecutive words are those of one step in successive rows, rather than those of one row


def k_loop(
    isa: Isa,
    dot: Dot,
    initial: Sequence[Sequence[Value]],
    steps: Index,
    left: LeftOperand,
    right: Matrix,
    each_iteration: IterationHook | None = None,
    multiple: int = 1,
) -> list[list[Value]]:
    """Returns `initial + left @ right`, as [row][register] in the instruction's own form.

    `right` has a row of words for each step. `steps` is known to be a `multiple` of so many, which can save the loop
    over the remainder.
    """
    accumulators = [[Var(value) for value in row] for row in initial]
    writer = _LoopWriter(isa.lanes, dot, accumulators, left, right)
    if isa.by_element:
        writer.write_pipelined(steps, multiple, each_iteration)
    elif dialect().jit_compiled:
        writer.write_ordered(steps, multiple)
    else:
        writer.write_plain(steps, each_iteration)
    return [[accumulator.value for accumulator in row] for row in accumulators]


class _LoopWriter(NamedTuple):
    """The three forms of the loop."""

    lanes: int
    dot: Dot
    accumulators: Sequence[Sequence[Var]]
    left: LeftOperand
    right: Matrix

    @property
    def registers_across(self) -> int:
        return len(self.accumulators[0])

    def write_plain(self, steps: Index, each_iteration: IterationHook | None) -> None:
        """One step in each iteration, for out-of-order cores."""
        dot, lanes = self.dot, self.lanes
        for step in loop(0, steps):
            if each_iteration:
                each_iteration(step, 1)
            addresses = (self.right.row(step) + j * lanes for j in range(self.registers_across))
            columns = [address.cast(dot.right).load(lanes * dot.values_per_word) for address in addresses]
            for i, row in enumerate(self.accumulators):
                word = self.left.word(i, step).cast(INT32).load().splat(lanes).bits(dot.left)
                for accumulator, column in zip(row, columns, strict=True):
                    accumulator.value = dot.emit(accumulator.value, word, column)

    def write_ordered(self, steps: Index, multiple: int) -> None:
        """An unrolled loop for a browser's compiler, which keeps instructions in the order that it is given."""
        unrolled_steps = steps // JIT_UNROLL * JIT_UNROLL
        for step in loop(0, unrolled_steps, JIT_UNROLL):
            self._ordered_steps(step, JIT_UNROLL)
        if (steps if isinstance(steps, int) else multiple) % JIT_UNROLL:
            for step in loop(unrolled_steps, steps):
                self._ordered_steps(step, 1)

    def write_pipelined(self, steps: Index, multiple: int, each_iteration: IterationHook | None) -> None:
        """An unrolled loop for Arm, scheduled instruction by instruction so that an in-order core does not stall."""
        dot = self.dot
        unroll = LONG_UNROLL if multiple % LONG_UNROLL == 0 and dot.run >= dot.values_per_word else self.lanes
        unrolled_steps = steps // unroll * unroll
        for step in pipelined(0, unrolled_steps, unroll, self._instructions(unroll)):
            if each_iteration:
                each_iteration(step, unroll)
        if multiple % unroll:
            min_steps = dot.widening.steps if dot.widening else dot.rows
            for _ in pipelined(unrolled_steps, steps, min_steps, self._instructions(min_steps)):
                pass

    def _ordered_steps(self, first: Value, steps: int) -> None:
        """Keeps one left word in a register at a time, and every load at a constant offset from a few addresses."""
        dot, lanes, left = self.dot, self.lanes, self.left
        right = Matrix(self.right.row(first).opaque(), self.right.stride)
        if left.transposed:
            starts = [(0, first + step) for step in range(steps)]
        else:
            starts = [(i, first) for i in range(len(self.accumulators))]
        words = [left.word(*start).cast(INT32).opaque() for start in starts]
        for step in range(steps):
            addresses = (right.row(step) + j * lanes for j in range(self.registers_across))
            columns = [pinned(address.load(lanes)).bits(dot.right) for address in addresses]
            for i, row in enumerate(self.accumulators):
                word = (words[step][i] if left.transposed else words[i][step]).splat(lanes).bits(dot.left)
                for accumulator, column in zip(row, columns, strict=True):
                    accumulator.value = pinned(dot.emit(accumulator.value, word, column))

    def _instructions(self, steps: int) -> list[Instruction]:
        """The instructions of so many steps. Each left row keeps a register, and the right columns stream past."""
        dot, lanes = self.dot, self.lanes

        @cache
        def right_load(run: int, vector: int) -> Load:
            offset = run * dot.run * self.right.stride // dot.values_per_word + vector * lanes
            return Load(lambda step: (self.right.row(step) + offset).load(lanes))

        @cache
        def left_load(row: int, ahead: int, words: int, register: int = 0) -> Load:
            """So many `words` from the step that is `ahead` of the iteration's first, into a register of this row's."""
            return Load(
                lambda step: self.left.word(row, step + ahead).cast(INT32).load(words).splat(lanes).bits(dot.left),
                (row, register),
            )

        def operand(row: int, run: int) -> tuple[Load, int | None]:
            """The load that holds this run of a left row, and the lane to broadcast from it, or None for all of it."""
            if dot.rows > 1:
                return left_load(row, run * dot.rows, lanes), None
            if self.left.transposed:
                return left_load(row // lanes * lanes, run, lanes, run % 2), row % lanes
            first, element = divmod(run, lanes * dot.values_per_word // dot.run)
            return left_load(row, first * lanes, min(steps, lanes)), element

        if dot.widening:
            return self._widening_instructions(steps, right_load, left_load)
        instructions = []
        for run in range(steps * dot.values_per_word // dot.run):
            for j in range(self.registers_across):
                for i, row in enumerate(self.accumulators):
                    left, element = operand(i, run)
                    multiply = partial(self._multiply, row[j], element)
                    instructions.append(Instruction((right_load(run, j), left), multiply))
        return instructions

    def _multiply(self, accumulator: Var, element: int | None, right: Value, left: Value) -> None:
        """One multiply-accumulate, by one lane of `left` if an `element` is given."""
        if element is not None:
            if left.dtype == BFLOAT16:  # LLVM chooses bfdot by element only if it cannot see where this came from
                left = unary("arithmetic.fence", left)
            left = left.bits(self.dot.register_type)
            left = left.shuffle([element] * left.lanes)
        dot = self.dot
        accumulator.value = pinned(dot.emit(accumulator.value, left.bits(dot.left), right.bits(dot.right)))

    def _widening_instructions(
        self, steps: int, right_load: Callable[[int, int], Load], left_load: Callable[[int, int, int, int], Load]
    ) -> list[Instruction]:
        """The instructions of a `Widening` product: a few steps are summed in 16 bits, and then added to 32.

        A group of accumulators goes through each stage together, so that none has to wait for its own last result.
        """
        dot = self.dot
        assert dot.widening
        multiply, add_pairs, summed_steps = dot.widening
        products: dict[Var, Value] = {}  # the 16-bit sum that each accumulator has yet to take

        def add_product(accumulator: Var, half: int, left: Value, right: Value) -> None:
            product = multiply(*(halves(x.bits(dot.right))[half] for x in (left, right)))
            products[accumulator] = pinned(products[accumulator] + product if accumulator in products else product)

        def add_to_accumulator(accumulator: Var) -> None:
            accumulator.value = pinned(add_pairs(accumulator.value, pinned(products.pop(accumulator))))

        # Each vector of right columns feeds two accumulators of a row, one from each of its halves.
        pairs = range(0, self.registers_across, 2)
        positions = [(i, j + half) for j in pairs for i in range(len(self.accumulators)) for half in (0, 1)]
        count = max(len(positions) // dot.temporaries, 1)
        groups = [positions[n * len(positions) // count : (n + 1) * len(positions) // count] for n in range(count)]
        instructions = []
        for first in range(0, steps, summed_steps):
            for group in groups:
                for step in range(first, first + summed_steps):
                    for i, j in group:
                        loads = left_load(i, step, 1, step % summed_steps), right_load(step, j // 2)
                        instructions.append(Instruction(loads, partial(add_product, self.accumulators[i][j], j % 2)))
                for i, j in group:
                    instructions.append(Instruction((), partial(add_to_accumulator, self.accumulators[i][j])))
        return instructions
