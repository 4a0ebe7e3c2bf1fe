"""The K loop of every matrix product: a tile of accumulators in registers, fed by one multiply-accumulate instruction.

Operands are addressed in 32-bit words. A word holds `Dot.values_per_word` consecutive values along K (one float32, two
bfloat16 or four int8), and a *step* advances K by one word. In each step the loop loads a few vectors of the right
operand's columns, broadcasts one word of each left row, and adds their outer product to the accumulators.

The loop has three forms, chosen by the instruction set: a plain one that LLVM schedules, an unrolled one in fixed order
for a browser's compiler, and a software-pipelined one for Arm, whose little cores execute in order.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.lang import BFLOAT16, INT32, Index, Pointer, Value, Var, dialect, halves, loop, pinned, unary
from palmtop.backends.cpu.lang.pipeline import Instruction, Load, pipelined

LONG_UNROLL = 8
"""Steps, which are enough for the loop's own instructions not to count on a core that starts two in a cycle."""
UNROLLED = 4
"""Steps in a round of recompiled code, which pays for its addresses and a stack check in each."""

Sums: TypeAlias = Sequence[Sequence[Var]]


class Matrix(NamedTuple):
    """Rows of words, `stride` words apart."""

    pointer: Pointer
    stride: Index

    def row(self, number: Index) -> Pointer:
        return self.pointer.cast(INT32) + number * self.stride

    def below(self, rows: Index) -> "Matrix":
        return Matrix(self.row(rows), self.stride)


class LeftOperand(NamedTuple):
    """For a matrix instruction, a row stands for `Dot.rows` of them, whose runs take turns."""

    word: Callable[[int, Index], Pointer]  # of a row, at a step
    transposed: bool = False  # the words that lie side by side are one step's, rather than one row's


def k_loop(
    isa: Isa,
    dot: Dot,
    start: Sequence[Sequence[Value]],
    steps: Index,
    left: LeftOperand,
    right: Matrix,
    each_round: Callable[[Value, int], None] | None = None,
    multiple: int = 1,
) -> list[list[Value]]:
    """`start` plus the product, in the instruction's own registers. `right` has a row for each step.

    `each_round` is given a round's first step and its number of steps. `steps` is known to be a `multiple` of so many.
    """
    sums, lanes = [[Var(value) for value in row] for row in start], isa.lanes
    if isa.by_element:
        span = LONG_UNROLL if multiple % LONG_UNROLL == 0 and dot.run >= dot.values_per_word else lanes
        works, whole = _Round(lanes, dot, sums, left, right).works, steps // span * span
        for step in pipelined(0, whole, span, works(span)):
            if each_round:
                each_round(step, span)
        if multiple % span:
            fewest = dot.widening.steps if dot.widening else dot.rows
            for _ in pipelined(whole, steps, fewest, works(fewest)):
                pass
    elif dialect().jit_compiled:
        whole = steps // UNROLLED * UNROLLED
        for step in loop(0, whole, UNROLLED):
            _in_written_order(lanes, dot, sums, left, right, step, UNROLLED)
        if (steps if isinstance(steps, int) else multiple) % UNROLLED:
            for step in loop(whole, steps):
                _in_written_order(lanes, dot, sums, left, right, step, 1)
    else:
        for step in loop(0, steps):
            if each_round:
                each_round(step, 1)
            words = (right.row(step) + j * lanes for j in range(len(sums[0])))
            columns = [word.cast(dot.right).load(lanes * dot.values_per_word) for word in words]
            for i, row in enumerate(sums):
                word = left.word(i, step).cast(INT32).load().splat(lanes).bits(dot.left)
                for total, column in zip(row, columns, strict=True):
                    total.value = dot.emit(total.value, word, column)
    return [[total.value for total in row] for row in sums]


def _in_written_order(
    lanes: int, dot: Dot, sums: Sums, left: LeftOperand, right: Matrix, first: Value, steps: int
) -> None:
    """For a compiler that keeps the order it is given: one row's word is in a register at a time, and every load is
    at a fixed distance from one of a few addresses.
    """
    top = Matrix(right.row(first).opaque(), right.stride)
    starts = [(0, first + step) for step in range(steps)] if left.transposed else [(i, first) for i in range(len(sums))]
    words = [left.word(*start).cast(INT32).opaque() for start in starts]
    for step in range(steps):
        columns = [pinned((top.row(step) + j * lanes).load(lanes)).bits(dot.right) for j in range(len(sums[0]))]
        for i, row in enumerate(sums):
            word = (words[step][i] if left.transposed else words[i][step]).splat(lanes).bits(dot.left)
            for total, column in zip(row, columns, strict=True):
                total.value = pinned(dot.emit(total.value, word, column))


class _Round(NamedTuple):
    """Several steps, written instruction by instruction. Each row keeps a register, and the columns stream past."""

    lanes: int
    dot: Dot
    sums: Sums
    left: LeftOperand
    right: Matrix

    def works(self, steps: int) -> list[Instruction]:
        dot, lanes = self.dot, self.lanes

        @cache
        def columns(run: int, vector: int) -> Load:
            offset = run * dot.run * self.right.stride // dot.values_per_word + vector * lanes
            return Load(lambda step: (self.right.row(step) + offset).load(lanes))

        @cache
        def rows(row: int, ahead: int, words: int, register: int = 0) -> Load:
            return Load(
                lambda step: self.left.word(row, step + ahead).cast(INT32).load(words).splat(lanes).bits(dot.left),
                (row, register),
            )

        def operand(row: int, run: int) -> tuple[Load, int | None]:
            """With the element of it that is meant, if not all are."""
            if dot.rows > 1:
                return rows(row, run * dot.rows, lanes), None
            if self.left.transposed:
                return rows(row // lanes * lanes, run, lanes, run % 2), row % lanes
            first, element = divmod(run, lanes * dot.values_per_word // dot.run)
            return rows(row, first * lanes, min(steps, lanes)), element

        if dot.widening:
            together = dot.widening.steps
            return [
                work
                for first in range(0, steps, together)
                for work in self._widening(first, columns, lambda row, step: rows(row, step, 1, step % together))
            ]
        return [
            Instruction((columns(run, j), read), partial(self._multiply, row[j], element))
            for run in range(steps * dot.values_per_word // dot.run)
            for j in range(len(self.sums[0]))
            for i, row in enumerate(self.sums)
            for read, element in [operand(i, run)]
        ]

    def _multiply(self, total: Var, element: int | None, right: Value, left: Value) -> None:
        if element is not None:
            if left.dtype == BFLOAT16:  # LLVM chooses bfdot by element only if it cannot see where this came from
                left = unary("arithmetic.fence", left)
            left = left.bits(self.dot.register_type)
            left = left.shuffle([element] * left.lanes)
        total.value = pinned(self.dot.emit(total.value, left.bits(self.dot.left), right.bits(self.dot.right)))

    def _widening(
        self, first: int, columns: Callable[[int, int], Load], rows: Callable[[int, int], Load]
    ) -> Iterator[Instruction]:
        """A few sums go through each stage together, so that none waits for its own last result."""
        dot, products = self.dot, dict[Var, Value]()
        assert dot.widening
        multiply, fold, steps = dot.widening

        def add_product(total: Var, half: int, left: Value, right: Value) -> None:
            product = multiply(*(halves(x.bits(dot.right))[half] for x in (left, right)))
            products[total] = pinned(products[total] + product if total in products else product)

        def add_to_total(total: Var) -> None:
            total.value = pinned(fold(total.value, pinned(products.pop(total))))

        pairs = range(0, len(self.sums[0]), 2)
        places = [(i, j + half) for j in pairs for i in range(len(self.sums)) for half in (0, 1)]
        groups = max(len(places) // dot.temporaries, 1)
        for number in range(groups):
            group = places[number * len(places) // groups : (number + 1) * len(places) // groups]
            for step in range(first, first + steps):
                for i, j in group:
                    yield Instruction(
                        (rows(i, step), columns(step, j // 2)), partial(add_product, self.sums[i][j], j % 2)
                    )
            for i, j in group:
                yield Instruction((), partial(add_to_total, self.sums[i][j]))
