"""Linear layers, convolutions and matrix products: one loop over a tile of sums that stays in registers.

Nothing is staged in workgroup memory. On Mali that is ordinary memory, and on Adreno it is no faster than the cache,
which already serves the threads that read the same rows or columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from palmtop.backends.shaders.kernels.base import Kernel, Line, Tensor, only_below, store_result, workgroup_reduce
from palmtop.backends.shaders.kernels.weights import Columns, Packing
from palmtop.backends.shaders.kernels.windows import both_inside, tap_position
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
from palmtop.backends.shaders.target import ShaderTile
from palmtop.graph import Dim, DType, dims, ops

CACHED_BYTES = 256 << 10
"""Weights up to this size stay in a phone's cache while the rows stream past. Larger ones are streamed instead."""


class ThreadTile:
    """One thread's tile of sums, in a product with `matrices` results of `rows` by `vectors` each.

    A row or a vector past the edge of the result is read as the last one, and is not stored. With `rows_first`,
    neighbouring workgroups take the same columns, and so read the same weights.
    """

    def __init__(
        self, tile: ShaderTile, matrices: Dim, rows: Dim, vectors: Dim, *, rows_first: bool, dtype: DType
    ) -> None:
        self._tile = tile
        self._rows = rows
        self._vectors = vectors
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
        """Return the tile's rows of an operand that has as many rows as the result."""
        return [x.row(self.matrix * size(self._rows) + row) for row in self.rows]

    def steps(self, count: Dim) -> Iterator[Index]:
        """Loop over this thread's share of the steps along the depth."""
        return loop(self.split, size(count), self._tile.splits)

    def accumulate(self, lefts: Sequence[Value], rights: Sequence[Sequence[Value]]) -> None:
        """Add one step to the sums. `rights[j][k]` multiplies word k of each row. An integer word is four bytes."""
        for j, i in product(range(len(rights)), range(len(lefts))):
            total = self._sums[i][j].value
            for k, right in enumerate(rights[j]):
                if total.dtype == I32:
                    total = vector([call("dot_bytes", lefts[i][k], right[n], total[n], dtype=I32) for n in range(4)])
                else:
                    total = fma(lefts[i][k], right, total)
            self._sums[i][j].value = total

    def results(self) -> Iterator[tuple[int, int, Value]]:
        """Yield the row, the vector and the sums of each part of the tile that this thread must store."""
        tile = self._tile
        sums = [total.value for row in self._sums for total in row]
        if tile.splits > 1:
            sums = workgroup_reduce(sums, Value.__add__, self._thread, tile.splits, tile.across * tile.down)
        rows_fit = self._rows % (tile.rows * tile.down) == 0
        vectors_fit = self._vectors % (tile.vectors * tile.across) == 0
        for i, row in enumerate(self._own_rows):
            with (
                only_below(self.split, 1, certain=tile.splits == 1),
                only_below(row, self._rows, certain=rows_fit),
            ):
                for j, number in enumerate(self._own_vectors):
                    with only_below(number, self._vectors, certain=vectors_fit):
                        yield i, j, sums[i * tile.vectors + j]


class Patches(NamedTuple):
    """Where a convolution's rows come from: an image of shape [groups, batch, height, width, channels]."""

    window: ops.Window
    padding: int


@dataclass(frozen=True)
class LayerProduct(Kernel):
    """A linear layer or, with `patches`, a convolution as an implicit matrix product.

    The operands are the result, x, the weights and the epilogue's other inputs. A convolution's images have their
    groups as the first axis.
    """

    tile: ShaderTile
    packing: Packing
    epilogue: ops.Formula
    patches: Patches | None = None

    def emit(self, result: Tensor, x: Tensor, weights: Tensor, *extras: Tensor) -> None:
        packing = self.packing
        x = x.in_lanes(4)
        in_integers = packing.dots or packing.precision == "quantised"
        own = ThreadTile(
            self.tile,
            packing.groups,
            result.layout.rows // packing.groups,
            packing.vectors,
            rows_first=packing.bytes > CACHED_BYTES,
            dtype=I32 if in_integers else F32,
        )
        columns = [Columns(packing, weights.binding, own.matrix, number) for number in own.vectors]
        for tap, rows in self._taps(own, x):
            for step in own.steps(packing.steps):
                lefts = [self._left_operand(line.load(step, beyond=0), inside) for line, inside in rows]
                own.accumulate(lefts, [part.step(tap * packing.steps + step) for part in columns])

        lines = [own.lines(operand.in_lanes(4)) for operand in (result, *extras)]
        for i, j, sums in own.results():
            if packing.dots:  # a quantised row ends with its scale
                sums = sums.to(F32) * own.lines(x)[i].load(packing.steps)[0].bits(F32)
            store_result(self.epilogue, [rows[i] for rows in lines], own.vectors[j], columns[j].finish(sums))

    def _taps(self, own: ThreadTile, x: Tensor) -> Iterator[tuple[Index, list[tuple[Line, Value | None]]]]:
        """Yield each tap of the filter, with the line that each row reads there and whether that is in the image.

        The condition is None where the tap cannot fall on padding. A linear layer has one tap.
        """
        if self.patches is None:
            yield 0, [(line, None) for line in own.lines(x)]
            return
        window = self.patches.window
        result_shape = (x.shape[1], window.vertical.output_size, window.horizontal.output_size)
        pixels = [unravel(row, result_shape) for row in own.rows]
        for tap in loop(0, window.kernel_size):
            tap_row, tap_column = unravel(tap, (window.vertical.kernel_size, window.horizontal.kernel_size))
            rows = []
            for image, result_row, result_column in pixels:
                row, row_inside = tap_position(window.vertical, x.shape[2], result_row, tap_row)
                column, column_inside = tap_position(window.horizontal, x.shape[3], result_column, tap_column)
                inside = both_inside(row_inside, column_inside)
                rows.append((x.at(own.matrix, image, row, column), inside))
            yield tap, rows

    def _left_operand(self, x: Value, inside: Value | None) -> Value:
        """Replace activations outside the image by the padding, and pack quantised ones into four signed bytes."""
        if inside is not None and self.patches:
            x = select(inside, x, self.patches.padding)
        if self.packing.precision == "quantised":
            return (x[0] | x[1] << 8 | x[2] << 16 | x[3] << 24) ^ 0x80808080
        return x


@dataclass(frozen=True)
class MatMul(Kernel):
    """The product of two tensors whose leading axes are already broadcast to the result's."""

    tile: ShaderTile

    def emit(self, *operands: Tensor) -> None:
        result, left, right = (x.in_lanes(4) for x in operands)
        *leading, rows, _ = result.shape
        depth = left.shape[-1]
        own = ThreadTile(self.tile, dims.product(leading), rows, result.length, rows_first=False, dtype=F32)
        lines = own.lines(left)
        matrix = unravel(own.matrix, leading)
        for step in own.steps(left.length):
            rights: list[list[Value]] = [[] for _ in own.vectors]
            for k in (const(4 * step + i, I32) for i in range(4)):
                line = right.at(*matrix, k if depth % 4 == 0 else smaller(k, size(depth - 1)))
                for loaded, number in zip(rights, own.vectors, strict=True):
                    if depth % 4 == 0:
                        loaded.append(line.load(number))
                    else:
                        loaded.append(select(k < size(depth), line.load(number), 0))
            own.accumulate([line.load(step, beyond=0) for line in lines], rights)
        lines = own.lines(result)
        for i, j, sums in own.results():
            lines[i].store(own.vectors[j], sums)
