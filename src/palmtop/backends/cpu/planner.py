"""How each kernel's work is cut up, from the shapes, the register count and the caches.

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
FEWEST_STREAMING_ROWS = 64
"""With fewer in a block, weights are used too little to hide the time that they take to arrive."""
TYPICAL_STEPS = 256
"""Stands in for a length that is known only at run time."""
MAX_EVALUATED_WEIGHTS = {6: 36 * 256 * 384, 4: 16 * 1024 * 1024}
"""By the span of Winograd's squares. A layer with `MANY_PIXELS` may have four times as many."""
MANY_PIXELS = 1024
TRANSFORM_COST = 10
"""Multiply-adds that take as long as transforming one vector at one point, on Zen 5."""


def usual_size(dim: Dim) -> int:
    """With 256 for each side of an image that is known only at run time. Any other is right too, if not as quick."""
    return int(dims.evaluate(dim, defaultdict(lambda: 256)))


@dataclass(frozen=True)
class Planner:
    isa: Isa
    caches: Caches
    widest: Isa | None = field(default=None, kw_only=True)  # of several that share weights, and so must share methods

    @property
    def shared_lanes(self) -> int:
        """For the choices that change a layer's weights."""
        return (self.widest or self.isa).lanes

    @property
    def conflict_stride(self) -> int:
        """Rows this many bytes apart, or a multiple, fall in so few sets of L1 that a tile's rows evict each other."""
        return (
            self.caches.l1 // max(self.caches.l1_ways, 1) // 4 // self.caches.line * self.caches.line
            or self.caches.line
        )

    def tile(self, form: Format, columns: Dim) -> RegisterTile:
        """The shape that takes the fewest cycles a row, counting padding, on a core that starts two loads and two
        multiplications a cycle and needs ten sums in flight. Ties go to the larger tile, up to three quarters of the
        registers, then to the taller.
        """
        form = form.on(self.isa)
        dot = self.isa.dots[form.dot]
        unit = 4 // dot.register_type.itemsize  # vectors of results that come from one register

        def tile(across: int) -> RegisterTile:
            if self.isa.by_element:  # each row keeps a register, and two take the columns in turn
                rows = (self.isa.registers - 2) // (across + 1) // 2 * 2  # rows are multiplied two in a cycle
            else:
                rows = (self.isa.registers - across - 1 - dot.temporaries) // across
            return RegisterTile(self.isa, form, min(rows, MAX_TILE_ROWS), across * unit)

        def cost(tile: RegisterTile) -> tuple[float, int, int]:
            sums, loads = tile.rows * tile.vectors // unit, tile.rows + tile.vectors // unit
            padding = (columns + -columns % tile.columns) / max(columns, 1) if isinstance(columns, int) else 1
            cycles = (max(sums, loads, 10) + loads / 10) / sums * padding
            return round(cycles / 0.03), -min(sums, self.isa.registers * 3 // 4), -tile.rows

        # The width is that of a plain instruction, so that cores with and without it read the same weights.
        best = min(map(tile, range(1, self.isa.max_tile_vectors + 1)), key=cost)
        if dot.widening:
            free = self.isa.registers - 2 * dot.temporaries - 2
            return replace(best, rows=free // (best.registers_across + dot.widening.steps))
        return best

    def product(self, tile: RegisterTile, columns: Dim, steps: Dim) -> Tiling:
        """Weights that fit in L2 stay there, and rows pass through L1. Larger ones stream past rows that stay in L2."""
        length = max(steps, 1) if isinstance(steps, int) else TYPICAL_STEPS
        resident = isinstance(columns, int) and 4 * length * columns <= self.caches.l2 // 8
        if resident:
            block_rows = max(self.caches.l1 // 4 // (4 * length), 2 * tile.rows)
        else:
            block_rows = max(self.caches.l2 // 2 // (4 * length), FEWEST_STREAMING_ROWS)
        room = self.caches.l1 // 2 if tile.format.compression else self.caches.l2 // 4
        block_steps = max(room // (4 * tile.columns), 16)
        if tile.dot.partial and tile.dot.partial.max_steps:
            block_steps = min(block_steps, tile.dot.partial.max_steps)
        if isinstance(steps, int):
            block_steps = -(-length // -(-length // block_steps))  # blocks of equal length
        group = max(tile.format.compression.steps if tile.format.compression else 1, 16)
        block_steps += -block_steps % group  # and of whole compressed groups
        block_rows = min(block_rows, MAX_BLOCK_ROWS)
        return self._tiling(tile, block_rows, block_steps, steps, streams_weights=not resident)

    def indirect(self, tiling: Tiling, window: ops.Window, tap_steps: int) -> Tiling:
        """A product's tiling, for rows that are read from the image. A block's pixels fill a quarter of L2."""
        pixel_bytes = 4 * tap_steps * window.vertical.stride * window.horizontal.stride
        block_rows = min(max(self.caches.l2 // 4 // pixel_bytes, FEWEST_STREAMING_ROWS), MAX_BLOCK_ROWS)
        blocks = dims.ceil_div(window.kernel_size, max(tiling.block_steps // tap_steps, 1))
        block_steps = dims.fixed(dims.ceil_div(window.kernel_size, blocks)) * tap_steps
        return self._tiling(tiling.tile, block_rows, block_steps, tap_steps, streams_weights=tiling.streams_weights)

    def winograd_square(self, window: ops.Window, channels: int, columns: int, batch: Dim) -> WinogradTile | None:
        """The squares in which one group of a convolution is computed, or None if Winograd's method would lose.

        Larger squares save more multiplications but enlarge the weights, which few pixels do not repay reading.
        Narrow layers spend their time in the transforms, and squares that overhang the image are partly wasted.
        """
        usual = ops.Window(*(slide._replace(output_size=max(usual_size(slide.output_size), 1)) for slide in window))
        pixels = usual_size(usual.vertical.output_size * usual.horizontal.output_size)
        inputs, results = (-(-width // self.shared_lanes) for width in (channels, columns))
        has_many = pixels * (batch if isinstance(batch, int) else 1) >= MANY_PIXELS
        for span, most_weights in MAX_EVALUATED_WEIGHTS.items():
            square = WinogradTile.of(usual, span)
            if all(axis.output_size > 0 and axis.window.stride == 1 for axis in square):
                points = usual_size(square.vertical.tile_count * square.horizontal.tile_count) * square.points
                cost = points * (channels * results + TRANSFORM_COST * (inputs + results))
                fits = square.points * channels * columns <= most_weights * (4 if has_many else 1)
                if fits and cost < pixels * window.kernel_size * channels * results:
                    return WinogradTile.of(window, span)
        return None

    def winograd(self, tile: RegisterTile, channels: int, points: int) -> Tiling:
        """A block's transformed squares and their sums stay in L2."""
        block_rows = self.caches.l2 * 2 // 5 // (4 * points * (channels + tile.columns))
        block_rows = min(max(block_rows, 16), 64)
        return self._tiling(tile, block_rows, channels, channels, streams_weights=True)

    def _tiling(self, tile: RegisterTile, rows: int, block_steps: int, steps: Dim, *, streams_weights: bool) -> Tiling:
        """A loop that takes several steps at a time needs no code for those left over if there are never any."""
        fits = (n for n in (LONG_UNROLL, self.isa.lanes) if self.isa.by_element and steps % n == 0)
        return Tiling(tile, rows + -rows % tile.rows, block_steps, streams_weights, next(fits, 1))

    def window_block(self, window: ops.Window) -> tuple[int, int]:
        """The rows and columns of results whose inputs, one vector of channels deep, fit in L1."""
        down, across = window
        columns = max(64 // across.stride // 8, 1) * 8
        row_bytes = 4 * self.isa.lanes * across.input_span(columns)
        return max((self.caches.l1 // row_bytes - down.input_span(1)) // down.stride + 1, 4), columns

    def keeps_in_bands(self, image_bytes: int, weight_bytes: int) -> bool:
        """Whether an image is better made and used a band at a time, with the weights on both sides staying in L2."""
        return image_bytes > self.caches.l2 * 3 // 4 and weight_bytes <= self.caches.l2 // 4

    def band_rows(self, row_bytes: Dim, multiple: int) -> Dim:
        """Rows of results whose intermediate bands fill half of L2."""
        return dims.maximum(self.caches.l2 // 2 // multiple // dims.maximum(row_bytes, 1), 1) * multiple

    def attention_tile(self, precision: str) -> RegisterTile:
        """Half the registers hold sums, in powers of two that divide usual head widths."""
        form = FORMATS[precision if precision in self.isa.dots else "fp32"]
        return RegisterTile(self.isa, form, rows=-(-self.isa.registers // 4), vectors=2, plain_operands=True)

    def row_group(self, width: int) -> int:
        """Rows that a row kernel takes together: their float32 values and a copy fit in L1."""
        return min(max(self.caches.l1 // (12 * width), 1), 8)
