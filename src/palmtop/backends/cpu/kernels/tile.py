"""The inner loop of every product: a tile of sums in registers, fed by one multiply-accumulate instruction.

Operands are addressed in 32-bit words, each holding `Dot.depth` neighbouring values along the summed axis. A step
repeats one word of each left row across a vector, and multiplies it into a few vectors of right columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from palmtop.backends.cpu.formats import Format
from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.kernels.base import owners
from palmtop.backends.cpu.lang import INT32, INT64, Index, Pointer, Value, Var, builder, function, loop, smaller, switch
from palmtop.graph import Dim
from palmtop.graph.dims import ceil_div

PREFETCHES_PER_STEP = 2


class Matrix(NamedTuple):
    """Rows of words, `stride` words apart."""

    pointer: Pointer
    stride: Index

    def row(self, number: Index) -> Pointer:
        return self.pointer.cast(INT32) + number * self.stride

    def below(self, rows: Index) -> "Matrix":
        return Matrix(self.row(rows), self.stride)


@dataclass(frozen=True)
class Tile:
    isa: Isa
    format: Format
    rows: int
    vectors: int

    @property
    def dot(self) -> Dot:
        return self.isa.dots[self.format.dot]

    @property
    def columns(self) -> int:
        return self.vectors * self.isa.lanes


@dataclass(frozen=True)
class Tiling:
    """A product is cut into panels, each a tile wide, and its left operand into blocks of rows."""

    tile: Tile
    block_rows: int
    block_steps: int  # of a panel, which stay in cache while a block's rows pass
    streams_weights: bool  # they do not stay in L2, so each block of steps is prefetched during the one before

    def row_blocks(self, rows: Dim) -> Dim:
        return ceil_div(ceil_div(rows, self.block_rows), owners(rows)) * owners(rows)

    def multiply(
        self, height: Value, steps: Index, left: Matrix, right: Pointer, start: Matrix, sums: Matrix, ahead: Matrix
    ) -> Iterator[tuple[Value, Value]]:
        """sums = start + left @ right, a tile at a time, by calls to a function that all kernels share.

        Yields each finished tile's first row and height. Tiles differ by at most a row, since a very short one would
        wait on its own sums. They share out the prefetching of `steps` rows of `ahead`.
        """
        tile = self.tile
        name = f"tile_{tile.format.dot}_{tile.rows}x{tile.columns}{'_prefetching' * self.streams_weights}"
        routine = function(builder().module, name, partial(_write_routine, self), pointers=5, integers=5)
        tiles = (height + (tile.rows - 1)) // tile.rows
        ahead_bytes = (ahead.stride * 4 // PREFETCHES_PER_STEP - 1) // tiles + 1
        short, taller = height // tiles, height % tiles
        for number in loop(0, tiles):
            top, rows = number * short + smaller(number, taller), short + (number < taller).to(INT64)
            upcoming = Pointer.at(ahead.pointer.address + number * steps * PREFETCHES_PER_STEP * ahead_bytes)
            pointers = left.row(top), right, start.row(top), sums.row(top), upcoming
            routine(*pointers, rows, steps, left.stride, start.stride, ahead_bytes)
            yield top, rows


def accumulate(
    dot: Dot,
    start: Sequence[Sequence[Value]],
    steps: Index,
    left: Callable[[int, Value], Pointer],
    right: Matrix,
    each_step: Callable[[Value], None] | None = None,
) -> list[list[Value]]:
    """`start` plus the product. `left(row, step)` points to a word, and `right` has a row for each step."""
    sums = [[Var(value) for value in row] for row in start]
    lanes = start[0][0].lanes
    # Not unrolled: LLVM would gather the loads of several steps at the top, and spill the sums to make room.
    for step in loop(0, steps):
        if each_step:
            each_step(step)
        columns = [(right.row(step) + j * lanes).cast(dot.right).load(lanes * dot.depth) for j in range(len(sums[0]))]
        for i, row in enumerate(sums):
            word = left(i, step).cast(INT32).load().splat(lanes).bits(dot.left)
            for total, column in zip(row, columns, strict=True):
                total.value = dot.emit(total.value, word, column)
    return [[total.value for total in row] for row in sums]


def _write_routine(
    tiling: Tiling,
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
    dot, lanes, columns = tiling.tile.dot, tiling.tile.isa.lanes, tiling.tile.columns
    start, sums = start.cast(dot.total), sums.cast(dot.total)

    def prefetch(step: Value) -> None:
        for number in range(PREFETCHES_PER_STEP * tiling.streams_weights):
            Pointer.at(ahead.address + (step * PREFETCHES_PER_STEP + number) * ahead_bytes).prefetch(level=2)

    def left_word(row: int, step: Value) -> Pointer:
        return Matrix(left, left_stride).row(row) + step

    for rows in switch(height, range(1, tiling.tile.rows + 1)):
        initial = [[(start + i * start_stride + j).load(lanes) for j in range(0, columns, lanes)] for i in range(rows)]
        # One row goes straight through the weights, and the processor's own prefetcher follows that best.
        each_step = prefetch if rows > 1 else None
        for i, row in enumerate(accumulate(dot, initial, steps, left_word, Matrix(right, columns), each_step)):
            for j, total in enumerate(row):
                (sums + i * columns + j * lanes).store(total)
