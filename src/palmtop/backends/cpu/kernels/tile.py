"""The inner loop of every product: a tile of sums in registers, fed by one multiply-accumulate instruction.

Operands are addressed in 32-bit words, each holding `Dot.depth` neighbouring values along the summed axis. A step
repeats one word of each left row across a vector, and multiplies it into a few vectors of right columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.lang import INT32, Index, Pointer, Value, Var, builder, function, loop, switch

PREFETCHES_PER_STEP = 2


@dataclass(frozen=True)
class Tile:
    isa: Isa
    precision: str
    rows: int
    vectors: int

    @property
    def dot(self) -> Dot:
        return self.isa.dots[self.precision]

    @property
    def columns(self) -> int:
        return self.vectors * self.isa.lanes

    def multiply(
        self,
        height: Value,
        steps: Index,
        left: tuple[Pointer, Index],
        right: Pointer,
        start: tuple[Pointer, Index],
        sums: Pointer,
        ahead: tuple[Pointer, Index],
    ) -> None:
        """sums = start + left @ right, for up to `rows` rows, by a call to a function that all kernels share.

        `left` and `start` come with their row strides; `right` and `sums` are `columns` wide. `ahead` is where to
        prefetch from, and how many bytes to advance with each prefetch.
        """
        name = f"tile_{self.precision}_{self.rows}x{self.columns}"
        routine = function(builder().module, name, partial(_write_routine, self), pointers=5, integers=5)
        routine(left[0], right, start[0], sums, ahead[0], height, steps, left[1], start[1], ahead[1])


def accumulate(
    dot: Dot,
    start: Sequence[Sequence[Value]],
    steps: Index,
    left: Callable[[int, Value], Pointer],
    right: Callable[[Value, int], Pointer],
    each_step: Callable[[Value], None] = lambda step: None,
) -> list[list[Value]]:
    """`start` plus the product. `left(row, step)` points to a word, and `right(step, vector)` to a vector of them."""
    sums = [[Var(value) for value in row] for row in start]
    lanes = start[0][0].lanes
    # Not unrolled: LLVM would gather the loads of several steps at the top, and spill the sums to make room.
    for step in loop(0, steps):
        each_step(step)
        columns = [right(step, j).cast(dot.right).load(lanes * dot.depth) for j in range(len(sums[0]))]
        for i, row in enumerate(sums):
            word = left(i, step).cast(INT32).load().splat(lanes).bits(dot.left)
            for total, column in zip(row, columns, strict=True):
                total.value = dot.emit(total.value, word, column)
    return [[total.value for total in row] for row in sums]


def _write_routine(
    tile: Tile,
    left: Pointer,
    right: Pointer,
    start: Pointer,
    sums: Pointer,
    ahead: Pointer,
    height: Value,
    steps: Value,
    left_stride: Value,
    start_stride: Value,
    ahead_bytes: Value,
) -> None:
    lanes, columns = tile.isa.lanes, tile.columns
    left, right = left.cast(INT32), right.cast(INT32)
    start, sums = start.cast(tile.dot.total), sums.cast(tile.dot.total)

    def prefetch(step: Value) -> None:
        for number in range(PREFETCHES_PER_STEP):
            Pointer.at(ahead.address + (step * PREFETCHES_PER_STEP + number) * ahead_bytes).prefetch(level=2)

    for rows in switch(height, range(1, tile.rows + 1)):
        initial = [[(start + i * start_stride + j).load(lanes) for j in range(0, columns, lanes)] for i in range(rows)]
        totals = accumulate(
            tile.dot,
            initial,
            steps,
            lambda i, step: left + i * left_stride + step,
            lambda step, j: right + step * columns + j * lanes,
            prefetch,
        )
        for i, row in enumerate(totals):
            for j, total in enumerate(row):
                (sums + i * columns + j * lanes).store(total)
