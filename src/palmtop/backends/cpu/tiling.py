"""How a product is cut up, from the register count and the cache sizes."""

import os
from dataclasses import dataclass

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.base import THREADS
from palmtop.backends.cpu.kernels.tile import Tile
from palmtop.graph import Dim
from palmtop.graph.dims import at_most, ceil_div, maximum, minimum
from palmtop.hardware import Caches


def knob(name, default):
    return float(os.environ.get(name, default))


MOST_ROWS = 8
"""Each row of a tile takes a general register for its address."""


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    block_rows: int  # of the left operand, which stay in L2 while panels stream past
    block_steps: int  # of a panel, which stay in cache while those rows stream past

    def blocks_steps(self, steps: Dim) -> bool:
        return not at_most(steps, self.block_steps)

    def row_blocks(self, rows: Dim) -> Dim:
        """With enough rows, each thread keeps its own from layer to layer. With few, threads share out the weights."""
        owners = maximum(minimum(rows // int(knob("OWN", 48)), THREADS), 1)
        return ceil_div(ceil_div(rows, self.block_rows), owners) * owners


def choose_tiling(isa: Isa, caches: Caches, precision: str, columns: Dim, steps: Dim) -> Tiling:
    tile = _choose_tile(isa, precision, columns)
    block_steps = int(caches.l2 * knob("KB", 0.25)) // (4 * tile.columns)
    if isinstance(steps, int) and steps:
        block_steps = -(-steps // -(-steps // block_steps))  # blocks of equal length
    row_bytes = 4 * (max(steps, 1) if isinstance(steps, int) else block_steps)
    block_rows = min(max(int(caches.l2 * knob("MB", 0.5)) // row_bytes, int(knob("MINR", 64))), 512)
    return Tiling(tile, block_rows // tile.rows * tile.rows, block_steps)


def attention_tile(isa: Isa, precision: str) -> Tile:
    """Half the registers hold sums, in powers of two that divide usual head widths."""
    return Tile(isa, precision, rows=isa.registers // 4, vectors=2)


def row_group(caches: Caches, width: int) -> int:
    """Rows that a row kernel takes together: their float32 values and a copy fit in L1."""
    return min(max(caches.l1 // (12 * width), 1), 8)


def _choose_tile(isa: Isa, precision: str, columns: Dim) -> Tile:
    """The shape that takes the fewest cycles a row, counting padding, on a core that starts two loads and two
    multiplications a cycle and finishes a multiplication in four or five. Ties go to the taller tile, whose narrower
    panel takes less cache.
    """

    def tile(vectors: int) -> Tile:
        free = isa.registers - vectors - 1 - isa.dots[precision].temporaries
        return Tile(isa, precision, min(free // vectors, MOST_ROWS), vectors)

    def cost(tile: Tile) -> tuple[float, int]:
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        padding = -(-columns // tile.columns) * tile.columns / max(columns, 1) if isinstance(columns, int) else 1
        return round((max(sums, loads, 10) + loads / 10) / sums * padding, 1), -sums, -tile.rows

    if "VEC" in os.environ:
        return tile(int(knob("VEC", 3)))
    return min(map(tile, range(1, 5)), key=cost)
