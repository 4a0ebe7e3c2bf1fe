"""Linear layers, convolutions and matrix products: one loop over a tile of sums that stays in registers.

Nothing is staged in workgroup memory. On Mali that is ordinary memory, and on Adreno it is no faster than the cache,
which already serves the threads that read the same rows or columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from palmtop.backends.shaders.kernels.base import Kernel, Line, Tensor, fold, only_below, store_result
from palmtop.backends.shaders.kernels.weights import Columns, Packing
from palmtop.backends.shaders.kernels.windows import tap_position
from palmtop.backends.shaders.lang import (  # fmt: skip
    F32,
    I32,
    Index,
    Value,
    Var,
    call,
    const,
    fma,
    loop,
    select,
    size,
    smaller,
    unravel,
    vector,
    workgroup,
)
from palmtop.backends.shaders.target import Tile
from palmtop.graph import Dim, DType, dims, ops

CACHED_BYTES = 256 << 10
"""Weights up to this size stay in a phone's cache while the rows stream past. Larger ones are streamed instead."""


class Share:
    """One thread's part of `matrices` results, each of `rows` by `vectors`. What lies past an edge repeats the edge."""

    def __init__(self, tile: Tile, matrices: Dim, rows: Dim, vectors: Dim, *, rows_first: bool, dtype: DType) -> None:
        self._tile, self._rows, self._vectors = tile, rows, vectors
        blocks = dims.ceil_div(rows, tile.rows * tile.down), dims.ceil_div(vectors, tile.vectors * tile.across)
        order = -1 if rows_first else 1
        group, self._thread = workgroup(tile.threads, matrices * dims.product(blocks))
        self.matrix, *block = unravel(group, (matrices, *blocks[::order]))
        block_down, block_across = block[::order]
        self.split, down, across = unravel(self._thread, (tile.splits, tile.down, tile.across))
        self._own_rows = [(block_down * tile.down + down) * tile.rows + i for i in range(tile.rows)]
        self._own_vectors = [(block_across * tile.vectors + j) * tile.across + across for j in range(tile.vectors)]
        self.rows = [smaller(row, size(rows - 1)) for row in self._own_rows]
        self.vectors = [const(smaller(number, size(vectors - 1)), I32) for number in self._own_vectors]
        self._sums = [[Var(const(0, dtype, 4)) for _ in self.vectors] for _ in self.rows]

    def lines(self, x: Tensor) -> list[Line]:
        return [x.row(self.matrix * size(self._rows) + row) for row in self.rows]

    def steps(self, count: Dim) -> Iterator[Index]:
        return loop(self.split, size(count), self._tile.splits)

    def accumulate(self, lefts: Sequence[Value], rights: Sequence[Sequence[Value]]) -> None:
        """The words of each row, by as many vectors of each four columns. Integer words hold four bytes."""
        for j, i in product(range(len(rights)), range(len(lefts))):
            total = self._sums[i][j].value
            for k, right in enumerate(rights[j]):
                if total.dtype == I32:
                    total = vector([call("dot_bytes", lefts[i][k], right[n], total[n], dtype=I32) for n in range(4)])
                else:
                    total = fma(lefts[i][k], right, total)
            self._sums[i][j].value = total

    def results(self) -> Iterator[tuple[int, int, Value]]:
        """The row, vector and sums of each part that is this thread's to store."""
        tile, sums = self._tile, [total.value for row in self._sums for total in row]
        if tile.splits > 1:
            sums = fold(sums, Value.__add__, self._thread, tile.splits, tile.across * tile.down)
        whole_rows, whole_vectors = self._rows % (tile.rows * tile.down), self._vectors % (tile.vectors * tile.across)
        for i, row in enumerate(self._own_rows):
            with (
                only_below(self.split, 1, certain=tile.splits == 1),
                only_below(row, self._rows, certain=whole_rows == 0),
            ):
                for j, number in enumerate(self._own_vectors):
                    with only_below(number, self._vectors, certain=whole_vectors == 0):
                        yield i, j, sums[i * tile.vectors + j]


class Patches(NamedTuple):
    """Where a convolution's rows come from: an image of shape [groups, batch, height, width, channels]."""

    window: ops.Window
    padding: int


@dataclass(frozen=True)
class Layer(Kernel):
    """Operands: the result, x, the weights and the epilogue's other inputs. A convolution's have their groups first."""

    tile: Tile
    packing: Packing
    epilogue: ops.Formula
    patches: Patches | None = None

    def emit(self, result: Tensor, x: Tensor, weights: Tensor, *extras: Tensor) -> None:
        packing, x = self.packing, x.in_lanes(4)
        whole = packing.dots or packing.precision == "quantised"
        share = Share(
            self.tile,
            packing.groups,
            result.layout.rows // packing.groups,
            packing.vectors,
            rows_first=packing.bytes > CACHED_BYTES,
            dtype=I32 if whole else F32,
        )
        columns = [Columns(packing, weights.binding, share.matrix, number) for number in share.vectors]
        for tap, rows in self._taps(share, x):
            for step in share.steps(packing.steps):
                lefts = [self._prepared(line.load(step, beyond=0), inside) for line, inside in rows]
                share.accumulate(lefts, [part.step(tap * packing.steps + step) for part in columns])

        lines = [share.lines(operand.in_lanes(4)) for operand in (result, *extras)]
        for i, j, sums in share.results():
            if packing.dots:  # a quantised row ends with its scale
                sums = sums.to(F32) * share.lines(x)[i].load(packing.steps)[0].bits(F32)
            store_result(self.epilogue, [rows[i] for rows in lines], share.vectors[j], columns[j].finish(sums))

    def _taps(self, share: Share, x: Tensor) -> Iterator[tuple[Index, list[tuple[Line, Value | None]]]]:
        """Each tap, with the line that each row reads there and, if it may be padding, whether it is not."""
        if self.patches is None:
            yield 0, [(line, None) for line in share.lines(x)]
            return
        window = self.patches.window
        places = [
            unravel(row, (x.shape[1], window.vertical.output_size, window.horizontal.output_size)) for row in share.rows
        ]
        for tap in loop(0, window.kernel_size):
            taps, rows = unravel(tap, (window.vertical.kernel_size, window.horizontal.kernel_size)), []
            for image, *place in places:
                (down, fits_down), (across, fits_across) = map(tap_position, window, x.shape[2:4], place, taps)
                inside = (
                    fits_down if fits_across is None else fits_across if fits_down is None else fits_down & fits_across
                )
                rows.append((x.at(share.matrix, image, down, across), inside))
            yield tap, rows

    def _prepared(self, x: Value, inside: Value | None) -> Value:
        if inside is not None and self.patches:
            x = select(inside, x, self.patches.padding)
        if self.packing.precision == "quantised":
            return (x[0] | x[1] << 8 | x[2] << 16 | x[3] << 24) ^ 0x80808080
        return x


@dataclass(frozen=True)
class MatMul(Kernel):
    """Of two tensors with the result's leading axes."""

    tile: Tile

    def emit(self, *operands: Tensor) -> None:
        result, left, right = (x.in_lanes(4) for x in operands)
        *leading, rows, _ = result.shape
        depth = left.shape[-1]
        share = Share(self.tile, dims.product(leading), rows, result.length, rows_first=False, dtype=F32)
        lines, matrix = share.lines(left), unravel(share.matrix, leading)
        for step in share.steps(left.length):
            rights: list[list[Value]] = [[] for _ in share.vectors]
            for k in (const(4 * step + i, I32) for i in range(4)):
                line = right.at(*matrix, k if depth % 4 == 0 else smaller(k, size(depth - 1)))
                for loaded, number in zip(rights, share.vectors, strict=True):
                    loaded.append(
                        line.load(number) if depth % 4 == 0 else select(k < size(depth), line.load(number), 0)
                    )
            share.accumulate([line.load(step, beyond=0) for line in lines], rights)
        lines = share.lines(result)
        for i, j, sums in share.results():
            lines[i].store(share.vectors[j], sums)
