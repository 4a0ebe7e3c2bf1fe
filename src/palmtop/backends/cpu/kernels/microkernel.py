"""The GEMM micro-kernel: a function that computes one MR x NR tile of a product in registers.

`RegisterTile` is the tile's shape, with MR = `rows` and NR = `columns`. `Tiling` adds the cache blocking around it. The
micro-kernel reads rows of the left operand where they lie, and a packed *panel* of the right one: NR columns, stored
step by step along K (see `k_loop` for steps). It stores raw accumulators, and leaves the epilogue to its caller, so
that all the layers of a model with the same tiling share one copy of it.
"""

from collections.abc import Iterator, Sequence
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
    """The accumulators that a micro-kernel holds in registers: so many `rows` by so many `vectors` of columns."""

    isa: Isa
    format: Format
    rows: int
    vectors: int
    plain_operands: bool = False  # the operands are not packed for a matrix instruction, so none is used

    @property
    def dot(self) -> Dot:
        dot = self.isa.dots[self.format.dot]
        return dot.plain_form if self.plain_operands and dot.plain_form else dot

    @property
    def columns(self) -> int:
        return self.vectors * self.isa.lanes

    @property
    def registers_across(self) -> int:
        """The registers that hold the accumulators of `Dot.rows` rows."""
        return self.vectors * self.dot.run // self.dot.values_per_word * (2 if self.dot.widening else 1)


@dataclass(frozen=True)
class Tiling:
    """The cache blocking of a product.

    Its right operand is cut into panels, each one tile wide, and its left one into blocks of rows.
    """

    tile: RegisterTile
    block_rows: int  # MC: the most rows of the left operand in a task
    block_steps: int  # KC: the steps of a panel that stay in cache while a block's rows pass
    streams_weights: bool  # the weights do not stay in L2, so each block of steps is prefetched during the one before
    step_multiple: int = 1  # the steps of every block are a multiple of this

    @property
    def name(self) -> str:
        """The name of the micro-kernel's function.

        It includes everything that the code depends on, so equal ones are shared.
        """
        name = f"tile_{self.tile.format.dot}_{self.tile.rows}x{self.tile.columns}"
        name += "_prefetching" if self.streams_weights else ""
        return f"{name}_by_{self.step_multiple}" if self.step_multiple > 1 else name

    def prefetch(self, ahead: Pointer, ahead_bytes: Value, step: Value, steps: int) -> None:
        """Writes the prefetches for one iteration of the K loop, which covers so many `steps` from `step` on.

        Successive prefetches are `ahead_bytes` apart. An unrolled iteration has few spare issue slots, and skips most.
        """
        if not self.streams_weights:
            return
        skip = 1 if steps == 1 else PREFETCHES_PER_STEP * self.tile.isa.lanes
        for number in range(0, PREFETCHES_PER_STEP * steps, skip):
            Pointer.at(ahead.address + (step * PREFETCHES_PER_STEP + number) * ahead_bytes).prefetch(level=2)

    def row_blocks(self, rows: Dim) -> Dim:
        """The number of blocks of rows, rounded up so that every thread with rows of its own gets as many."""
        return ceil_div(ceil_div(rows, self.block_rows), row_partitions(rows)) * row_partitions(rows)

    def multiply(
        self, height: Value, steps: Index, left: Matrix, right: Pointer, initial: Matrix, sums: Matrix, ahead: Matrix
    ) -> Iterator[tuple[Value, Value]]:
        """Computes `sums = initial + left @ right` for `height` rows and one panel, a tile at a time.

        Yields the first row and the height of each tile as it is finished. Between them, the tiles prefetch `steps`
        rows of `ahead`. If the stride of `sums` is zero, every tile is written densely to the same place.
        """
        tile = self.tile
        write = partial(_write_microkernel, self)
        microkernel = function(builder().module, self.name, write, pointers=5, integers=6, ordered=True)
        group_rows = tile.dot.rows  # the micro-kernel counts rows in groups of so many
        sums_stride = sums.stride if sums.stride != 0 else tile.columns
        tiles = (height + (tile.rows - 1)) // tile.rows
        ahead_bytes = (ahead.stride * 4 // PREFETCHES_PER_STEP - 1) // tiles + 1
        for number, group, count in balanced_tiles((height + (group_rows - 1)) // group_rows, tiles):
            top = group * group_rows
            upcoming = Pointer.at(ahead.pointer.address + number * steps * PREFETCHES_PER_STEP * ahead_bytes)
            pointers = left.row(group), right, initial.row(top), sums.row(top), upcoming
            microkernel(*pointers, count, steps, left.stride, initial.stride, sums_stride, ahead_bytes)
            yield top, smaller(count * group_rows, height - top) if group_rows > 1 else count


def balanced_tiles(rows: Value, tiles: Value) -> Iterator[tuple[Value, Value, Value]]:
    """A loop that splits the rows between so many tiles, and yields each one's number, first row and height.

    Heights differ by at most one, because a very short tile has too few accumulators to hide their latency.
    """
    min_height, taller_tiles = rows // tiles, rows % tiles
    for number in loop(0, tiles):
        top = number * min_height + smaller(number, taller_tiles)
        yield number, top, min_height + (number < taller_tiles).to(INT64)


def _write_microkernel(
    tiling: Tiling,
    left: Pointer,
    right: Pointer,
    initial: Pointer,
    sums: Pointer,
    ahead: Pointer,
    height: Value,
    steps: Value,
    left_stride: Value,
    initial_stride: Value,
    sums_stride: Value,
    ahead_bytes: Value,
) -> None:
    """Writes `sums = initial + left @ right` for one tile, with a separate K loop for each possible `height`."""
    tile = tiling.tile
    dot, lanes = tile.dot, tile.isa.lanes
    initial, sums = initial.cast(dot.accumulator), sums.cast(dot.accumulator)
    rows = LeftOperand(lambda row, step: Matrix(left, left_stride).row(row) + step * dot.rows)
    panel = Matrix(right, tile.columns)

    def initial_row(row: int) -> list[Value]:
        return [(initial + row * initial_stride + j).load(lanes) for j in range(0, tile.columns, lanes)]

    def store_row(row: int, vectors: Sequence[Value]) -> None:
        for j, vector in enumerate(vectors):
            (sums + row * sums_stride + j * lanes).store(vector)

    for count in switch(height, range(1, tile.rows // dot.rows + 1)):
        if dot.partial:
            start = [[const(0, INT32, lanes).bits(dot.register_type)] * tile.registers_across for _ in range(count)]
        else:
            start = [initial_row(i) for i in range(count)]
        # A single row reads straight through the weights, which the hardware prefetcher follows best by itself.
        prefetch = partial(tiling.prefetch, ahead, ahead_bytes) if count > 1 else None
        accumulators = k_loop(tile.isa, dot, start, steps, rows, panel, prefetch, tiling.step_multiple)
        for i, registers in enumerate(accumulators):
            if dot.partial:
                for row, vectors in enumerate(dot.partial.finish(registers), i * dot.rows):
                    store_row(row, [x + y for x, y in zip(vectors, initial_row(row), strict=True)])
            else:
                store_row(i, registers)
