"""A tile of a product, and the function that computes one, which all the kernels of a model share."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from palmtop.backends.cpu.formats import Format
from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.kernels.base import row_partitions
from palmtop.backends.cpu.kernels.k_loop import LeftOperand, Matrix, k_loop
from palmtop.backends.cpu.lang import (
    INT32,
    INT64,
    Index,
    Pointer,
    Value,
    builder,
    const,
    function,
    loop,
    smaller,
    switch,
)
from palmtop.graph import Dim
from palmtop.graph.dims import ceil_div

PREFETCHES_PER_STEP = 2


@dataclass(frozen=True)
class RegisterTile:
    isa: Isa
    format: Format
    rows: int
    vectors: int
    row_by_row: bool = False  # its operands are not laid out for a matrix instruction

    @property
    def dot(self) -> Dot:
        dot = self.isa.dots[self.format.dot]
        return dot.plain_form if self.row_by_row and dot.plain_form else dot

    @property
    def columns(self) -> int:
        return self.vectors * self.isa.lanes

    @property
    def registers_across(self) -> int:
        """That hold the sums of `Dot.rows` rows."""
        return self.vectors * self.dot.run // self.dot.values_per_word * (2 if self.dot.widening else 1)


@dataclass(frozen=True)
class Tiling:
    """A product is cut into panels, each a tile wide, and its left operand into blocks of rows."""

    tile: RegisterTile
    block_rows: int
    block_steps: int  # of a panel, which stay in cache while a block's rows pass
    streams_weights: bool  # they do not stay in L2, so each block of steps is prefetched during the one before
    step_multiple: int = 1  # every block's steps come in so many

    @property
    def name(self) -> str:
        """Of the function that computes a tile. It says all that the code depends on."""
        name = f"tile_{self.tile.format.dot}_{self.tile.rows}x{self.tile.columns}"
        name += "_prefetching" if self.streams_weights else ""
        return f"{name}_by_{self.step_multiple}" if self.step_multiple > 1 else name

    def prefetch(self, ahead: Pointer, ahead_bytes: Value, step: Value, steps: int) -> None:
        """The share of a round of so many `steps`. A round of several has a slot for few."""
        apart = 1 if steps == 1 else PREFETCHES_PER_STEP * self.tile.isa.lanes
        for number in range(0, PREFETCHES_PER_STEP * steps if self.streams_weights else 0, apart):
            Pointer.at(ahead.address + (step * PREFETCHES_PER_STEP + number) * ahead_bytes).prefetch(level=2)

    def row_blocks(self, rows: Dim) -> Dim:
        return ceil_div(ceil_div(rows, self.block_rows), row_partitions(rows)) * row_partitions(rows)

    def multiply(
        self, height: Value, steps: Index, left: Matrix, right: Pointer, start: Matrix, sums: Matrix, ahead: Matrix
    ) -> Iterator[tuple[Value, Value]]:
        """sums = start + left @ right, a tile at a time, by calls to a function that all kernels share.

        Yields each finished tile's first row and height. Tiles share out the prefetching of `steps` rows of `ahead`.
        If `sums` has no stride, every tile is written densely to the same place.
        """
        tile, write = self.tile, partial(_write_routine, self)
        routine = function(builder().module, self.name, write, pointers=5, integers=6, ordered=True)
        together, sums_stride = tile.dot.rows, sums.stride if sums.stride != 0 else tile.columns
        tiles = (height + (tile.rows - 1)) // tile.rows
        ahead_bytes = (ahead.stride * 4 // PREFETCHES_PER_STEP - 1) // tiles + 1
        for number, group, count in balanced_tiles((height + (together - 1)) // together, tiles):
            top = group * together
            upcoming = Pointer.at(ahead.pointer.address + number * steps * PREFETCHES_PER_STEP * ahead_bytes)
            pointers = left.row(group), right, start.row(top), sums.row(top), upcoming
            routine(*pointers, count, steps, left.stride, start.stride, sums_stride, ahead_bytes)
            yield top, smaller(count * together, height - top) if together > 1 else count


def balanced_tiles(rows: Value, tiles: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Each one's number, first row and height. They differ by at most a row: a very short one waits on its own sums."""
    short, taller = rows // tiles, rows % tiles
    for number in loop(0, tiles):
        yield number, number * short + smaller(number, taller), short + (number < taller).to(INT64)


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
    sums_stride: Value,
    ahead_bytes: Value,
) -> None:
    tile, dot, lanes, columns = tiling.tile, tiling.tile.dot, tiling.tile.isa.lanes, tiling.tile.columns
    start, sums = start.cast(dot.accumulator), sums.cast(dot.accumulator)
    rows = LeftOperand(lambda row, step: Matrix(left, left_stride).row(row) + step * dot.rows)

    def initial(row: int) -> list[Value]:
        return [(start + row * start_stride + j).load(lanes) for j in range(0, columns, lanes)]

    for count in switch(height, range(1, tile.rows // dot.rows + 1)):
        registers = [
            [const(0, INT32, lanes).bits(dot.register_type)] * tile.registers_across if dot.partial else initial(i)
            for i in range(count)
        ]
        # One row goes straight through the weights, and the processor's own prefetcher follows that best.
        each_round = partial(tiling.prefetch, ahead, ahead_bytes) if count > 1 else None
        multiple = tiling.step_multiple
        totals = k_loop(tile.isa, dot, registers, steps, rows, Matrix(right, columns), each_round, multiple)
        for i, row in enumerate(row for x in totals for row in (dot.partial.finish(x) if dot.partial else [x])):
            for j, total in enumerate(list(map(operator.add, row, initial(i))) if dot.partial else row):
                (sums + i * sums_stride + j * lanes).store(total)
