"""Chooses each kernel's register tile and cache blocks, from the shapes, the register count and the cache sizes.

A product's sums advance in steps. One step multiplies one 32-bit word of a row by one word of each column.

The fractions of each cache were chosen with `python -m benchmarks.planner`, which searches over tilings.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from palmtop.backends.cpu.formats import FORMATS, Format
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.k_loop import LONG_UNROLL
from palmtop.backends.cpu.kernels.microkernel import RegisterTile, Tiling
from palmtop.backends.cpu.kernels.winograd import WinogradTile
from palmtop.graph import Dim, dims, ops
from palmtop.hardware import Caches

MAX_TILE_ROWS = 8
"""Each row of a tile takes a general register for its address."""
MAX_BLOCK_ROWS = 512
MIN_STREAMING_ROWS = 64
"""With fewer rows in a block, each weight is used too little to hide the time that it takes to arrive from memory."""
TYPICAL_STEPS = 256
"""Stands in for the length of a sum that is known only at run time."""
MAX_TRANSFORMED_WEIGHTS = {6: 36 * 256 * 384, 4: 16 * 1024 * 1024}
"""The most weights after Winograd's transform, by the tile's input size. `MANY_PIXELS` allow four times as many."""
MANY_PIXELS = 1024
TRANSFORM_COST = 10
"""The number of multiply-adds that take as long as Winograd's transform of one vector at one point, on Zen 5."""


def usual_size(dim: Dim) -> int:
    """Evaluate a size with 256 for each symbol, a usual side of an image. The guess affects only speed."""
    return int(dims.evaluate(dim, defaultdict(lambda: 256)))


@dataclass(frozen=True)
class Planner:
    isa: Isa
    caches: Caches
    # The variants of an export share their weights, so all must choose their algorithms as the widest of them does.
    widest: Isa | None = field(default=None, kw_only=True)

    @property
    def shared_lanes(self) -> int:
        """The vector width to assume in any choice that changes which weights are stored."""
        return (self.widest or self.isa).lanes

    @property
    def conflict_stride(self) -> int:
        """Rows this many bytes apart, or a multiple, fall in so few sets of L1 that a tile's rows evict each other."""
        way_bytes = self.caches.l1 // max(self.caches.l1_ways, 1)
        return max(way_bytes // 4 // self.caches.line, 1) * self.caches.line

    def tile(self, weight_format: Format, columns: Dim) -> RegisterTile:
        """Return the register tile that takes the fewest cycles for each row of the result, counting padding.

        The model is a core that starts two loads and two multiplications a cycle, and needs ten sums in flight. Ties,
        within 3%, go to the larger tile, up to three quarters of the registers, and then to the taller.
        """
        weight_format = weight_format.on(self.isa)
        dot = self.isa.dots[weight_format.dot]
        vectors_per_register = 4 // dot.register_type.itemsize  # of float32 results

        def tallest_tile(across: int) -> RegisterTile:
            if self.isa.by_element:  # each row keeps a register, and two take the columns in turn
                rows = (self.isa.registers - 2) // (across + 1) // 2 * 2  # rows are multiplied two in a cycle
            else:
                rows = (self.isa.registers - across - 1 - dot.temporaries) // across
            return RegisterTile(self.isa, weight_format, min(rows, MAX_TILE_ROWS), across * vectors_per_register)

        def cost(tile: RegisterTile) -> tuple[float, int, int]:
            sums, loads = (
                tile.rows * tile.vectors // vectors_per_register,
                tile.rows + tile.vectors // vectors_per_register,
            )
            padding = (columns + -columns % tile.columns) / max(columns, 1) if isinstance(columns, int) else 1
            cycles = (max(sums, loads, 10) + loads / 10) / sums * padding
            return round(cycles / 0.03), -min(sums, self.isa.registers * 3 // 4), -tile.rows

        # The width is that of a plain instruction, so that cores with and without it read the same weights.
        best = min(map(tallest_tile, range(1, self.isa.max_tile_vectors + 1)), key=cost)
        if dot.widening:
            free = self.isa.registers - 2 * dot.temporaries - 2
            return replace(best, rows=free // (best.registers_across + dot.widening.steps))
        return best

    def product_tiling(self, tile: RegisterTile, columns: Dim, steps: Dim) -> Tiling:
        """Return the cache blocks of a matrix product whose sums each take `steps`.

        Weights that fit in L2 stay there, while the rows pass through L1. Larger ones stream past rows that stay in L2.
        """
        length = max(steps, 1) if isinstance(steps, int) else TYPICAL_STEPS
        stays_in_l2 = isinstance(columns, int) and 4 * length * columns <= self.caches.l2 // 8
        if stays_in_l2:
            block_rows = max(self.caches.l1 // 4 // (4 * length), 2 * tile.rows)
        else:
            block_rows = max(self.caches.l2 // 2 // (4 * length), MIN_STREAMING_ROWS)
        panel_budget = self.caches.l1 // 2 if tile.format.compression else self.caches.l2 // 4
        block_steps = max(panel_budget // (4 * tile.columns), 16)
        if tile.dot.partial and tile.dot.partial.max_steps:
            block_steps = min(block_steps, tile.dot.partial.max_steps)
        if isinstance(steps, int):
            block_steps = -(-length // -(-length // block_steps))  # blocks of equal length
        group = max(tile.format.compression.steps if tile.format.compression else 1, 16)
        block_steps += -block_steps % group  # and of whole compressed groups
        block_rows = min(block_rows, MAX_BLOCK_ROWS)
        return self._tiling(tile, block_rows, block_steps, steps, streams_weights=not stays_in_l2)

    def indirect_tiling(self, tiling: Tiling, window: ops.Window, tap_steps: int) -> Tiling:
        """Adapt a product's tiling to rows that are read from the image. A block's pixels fill a quarter of L2."""
        pixel_bytes = 4 * tap_steps * window.vertical.stride * window.horizontal.stride
        block_rows = min(max(self.caches.l2 // 4 // pixel_bytes, MIN_STREAMING_ROWS), MAX_BLOCK_ROWS)
        blocks = dims.ceil_div(window.kernel_size, max(tiling.block_steps // tap_steps, 1))
        block_steps = dims.fixed(dims.ceil_div(window.kernel_size, blocks)) * tap_steps
        return self._tiling(tiling.tile, block_rows, block_steps, tap_steps, streams_weights=tiling.streams_weights)

    def winograd_tile(self, window: ops.Window, channels: int, columns: int, batch: Dim) -> WinogradTile | None:
        """Return the Winograd tile for one group of a convolution, or None if direct convolution would be faster.

        Larger tiles save more multiplications, but enlarge the weights, which must be read however few the pixels.
        Narrow layers spend their time in the transforms, and tiles that overhang the image are partly wasted.
        """
        usual = ops.Window(*(axis._replace(output_size=max(usual_size(axis.output_size), 1)) for axis in window))
        pixels = usual_size(usual.vertical.output_size * usual.horizontal.output_size)
        inputs, results = (-(-width // self.shared_lanes) for width in (channels, columns))
        has_many_pixels = pixels * (batch if isinstance(batch, int) else 1) >= MANY_PIXELS
        for input_size, max_weights in MAX_TRANSFORMED_WEIGHTS.items():
            tile = WinogradTile.of(usual, input_size)
            if all(axis.output_size > 0 and axis.window.stride == 1 for axis in tile):
                points = usual_size(tile.vertical.tile_count * tile.horizontal.tile_count) * tile.points
                cost = points * (channels * results + TRANSFORM_COST * (inputs + results))
                fits = tile.points * channels * columns <= max_weights * (4 if has_many_pixels else 1)
                if fits and cost < pixels * window.kernel_size * channels * results:
                    return WinogradTile.of(window, input_size)
        return None

    def winograd_tiling(self, tile: RegisterTile, channels: int, points: int) -> Tiling:
        """Return blocks whose transformed inputs and sums stay in L2."""
        block_rows = self.caches.l2 * 2 // 5 // (4 * points * (channels + tile.columns))
        block_rows = min(max(block_rows, 16), 64)
        return self._tiling(tile, block_rows, channels, channels, streams_weights=True)

    def _tiling(self, tile: RegisterTile, rows: int, block_steps: int, steps: Dim, *, streams_weights: bool) -> Tiling:
        """Round a block up to whole tiles. If an unroll factor divides `steps`, the loop needs no remainder code."""
        fits = (n for n in (LONG_UNROLL, self.isa.lanes) if self.isa.by_element and steps % n == 0)
        return Tiling(tile, rows + -rows % tile.rows, block_steps, streams_weights, next(fits, 1))

    def window_block(self, window: ops.Window) -> tuple[int, int]:
        """Return the rows and columns of a block of results whose inputs, one vector of channels deep, fit in L1."""
        vertical, horizontal = window
        columns = max(64 // horizontal.stride // 8, 1) * 8
        row_bytes = 4 * self.isa.lanes * horizontal.input_span(columns)
        return max((self.caches.l1 // row_bytes - vertical.input_span(1)) // vertical.stride + 1, 4), columns

    def keeps_in_bands(self, image_bytes: int, weight_bytes: int) -> bool:
        """Whether an image should be made and used a band at a time: it overflows L2, and the layers' weights fit."""
        return image_bytes > self.caches.l2 * 3 // 4 and weight_bytes <= self.caches.l2 // 4

    def band_rows(self, row_bytes: Dim, multiple: int) -> Dim:
        """Return the rows of the result in a band, so that the intermediate bands fill half of L2."""
        return dims.maximum(self.caches.l2 // 2 // multiple // dims.maximum(row_bytes, 1), 1) * multiple

    def attention_tile(self, precision: str) -> RegisterTile:
        """Return a tile whose sums take half the registers. Its sides are powers of two, to divide usual head sizes."""
        weight_format = FORMATS[precision if precision in self.isa.dots else "fp32"]
        return RegisterTile(self.isa, weight_format, rows=-(-self.isa.registers // 4), vectors=2, plain_operands=True)

    def row_group(self, width: int) -> int:
        """Return how many rows to normalise together, so that their float32 values and a copy fit in L1."""
        return min(max(self.caches.l1 // (12 * width), 1), 8)
