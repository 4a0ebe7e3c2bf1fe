"""Attention in one pass over a head, with the scores of a few queries at a time and never the whole matrix.

Scores are held transposed, a query to a lane, so the softmax needs no work across lanes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from palmtop.backends.cpu.codegen import vector_math
from palmtop.backends.cpu.kernels.base import THREADS, Frame, Kernel, Scratch, split_range
from palmtop.backends.cpu.kernels.k_loop import LeftOperand, Matrix, k_loop
from palmtop.backends.cpu.kernels.microkernel import RegisterTile
from palmtop.backends.cpu.kernels.pipelined_exp import pipelined_exp
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    Index,
    Pointer,
    Value,
    Var,
    concat,
    const,
    fma,
    interleaving,
    larger,
    loop,
    select,
    smaller,
    switch,
    transpose,
    tree_reduce,
    vector_loop,
    when,
)
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import BOOL, Dim, ops
from palmtop.graph.dims import ceil_div, maximum, minimum, round_up


@dataclass(frozen=True)
class HeadKernel(Kernel):
    """Operands: result, query, key, value and any masks. The first four have dense rows of a fixed width."""

    op: ops.Attention
    result: Layout
    query: Layout
    key: Layout
    value: Layout
    masks: tuple[Layout, ...]

    @property
    def least_peak(self) -> float:
        """Scores that are all -inf have weights of zero below a finite peak, and of NaN below their own."""
        return float(np.finfo(FLOAT32).min) if self.op.zero_masked_rows else -math.inf

    def score(self, product: Value, masks: Sequence[Value]) -> Value:
        """Scales and masks a vector of products. A mask of booleans may come as numbers."""
        steps = self.op.with_fills(masks)
        if steps and steps[0][1] is None:
            score = fma(product, self.op.scale, steps.pop(0)[0])
        else:
            score = product * self.op.scale
        for mask, fill in steps:
            score = score + mask if fill is None else select(mask.to(BOOL), score, fill)
        return score


@dataclass(frozen=True)
class Attention(HeadKernel):
    tile: RegisterTile

    @property
    def query_blocks(self) -> Dim:
        return ceil_div(self.query.shape[2], self.tile.columns)

    @property
    def grid(self) -> tuple[Dim, Dim, Dim]:
        """Each part of a head packs its keys and values again, so heads are split only to feed idle threads."""
        batch, heads = self.query.shape[:2]
        return batch, heads, minimum(ceil_div(3 * THREADS - 2, maximum(batch * heads, 1)), self.query_blocks)

    @property
    def padded_keys(self) -> Dim:
        return round_up(self.key.shape[2], max(self.tile.rows, self.tile.isa.lanes))

    @property
    def key_words(self) -> Dim:
        return round_up(ceil_div(self.key.shape[3], self.tile.dot.values_per_word), self.tile.isa.lanes)

    @property
    def value_words(self) -> Dim:
        return round_up(self.value.shape[3], self.tile.columns)

    @property
    def mask_arrays(self) -> list[str]:
        """Where each mask is laid out. The first that differs by query lies where its scores will."""
        first = next((i for i, mask in enumerate(self.masks) if _differs_by_query(mask)), None)
        return ["scores" if i == first else f"mask {i}" for i in range(len(self.masks))]

    @property
    def scratch(self) -> Scratch:
        keys, columns, isa = self.padded_keys, self.tile.columns, self.tile.isa
        read_ahead = isa.in_flight if isa.in_order else 0  # by `pipelined_exp`
        masks = {
            name: (FLOAT32, keys * columns if _differs_by_query(mask) else keys)  # [key][query] or [key]
            for name, mask in zip(self.mask_arrays, self.masks, strict=True)
        }
        return masks | {
            "keys": (INT32, keys * self.key_words),  # [key][word]
            "values": (INT32, keys // self.tile.dot.values_per_word * self.value_words),  # [word of keys][column]
            "queries": (INT32, self.key_words * columns),  # [word][query]
            "scores": (FLOAT32, (keys + read_ahead) * columns),  # [key][query], and then the weights in their place
            "inverses": (FLOAT32, columns),  # one over each query's total weight
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *place, part = frame.unravel(task, self.grid)
        head = _Head(self, frame, place, operands)
        head.pack_keys_and_values()
        lanes, columns = frame.isa.lanes, self.tile.columns
        for block in loop(*split_range(frame.size(self.query_blocks), frame.size(self.grid[2]), part)):
            first = block * columns
            count = smaller(head.query_count - first, columns)
            for width in switch((count + (lanes - 1)) // lanes, range(1, self.tile.vectors + 1)):
                head.pack_queries(first, width)
                head.exponentiate(head.score(block, width))
            head.blend_values(first, count)


def _differs_by_query(mask: Layout) -> bool:
    return mask.strides[2] != 0


class _Mask(NamedTuple):
    tensor: Pointer
    layout: Layout
    packed: Pointer


class _Head:
    """The stages of one head. Rows past the last query or key repeat it, so no load needs a guard."""

    def __init__(self, kernel: Attention, frame: Frame, place: Sequence[Index], operands: Sequence[Pointer]) -> None:
        self.kernel, self.frame, self.place = kernel, frame, place
        self.tile, self.dot, self.lanes = kernel.tile, kernel.tile.dot, frame.isa.lanes
        self.result, self.query, self.key, self.value, *masks = operands
        self.keys, self.values, self.queries, self.scores, self.inverses = (
            kernel.scratch_array(frame, name) for name in ("keys", "values", "queries", "scores", "inverses")
        )
        self.masks = [
            _Mask(tensor, layout, kernel.scratch_array(frame, name))
            for tensor, layout, name in zip(masks, kernel.masks, kernel.mask_arrays, strict=True)
        ]
        self.query_count, self.key_count = frame.size(kernel.query.shape[2]), frame.size(kernel.key.shape[2])
        self.used_keys = frame.size(round_up(kernel.key.shape[2], self.tile.rows))
        self.key_words, self.value_words = frame.size(kernel.key_words), frame.size(kernel.value_words)

    def pack_keys_and_values(self) -> None:
        kernel, lanes, depth = self.kernel, self.lanes, self.dot.values_per_word
        for key in loop(0, self.used_keys):
            for word in self.frame.interleaved(range(0, self.key_words, lanes)):
                (self.keys + key * self.key_words + word).store(self._words(self.key, kernel.key, key, word))
            for mask in self.masks:
                if not _differs_by_query(mask.layout):
                    place = [*self.place, 0, smaller(key, self.key_count - 1)]
                    mask.packed[key] = self.frame.at(mask.tensor, mask.layout, place).load()
        for step in loop(0, self.used_keys // depth):
            rows = [self._row(self.value, kernel.value, step * depth + k) for k in range(depth)]
            for column in self.frame.interleaved(range(0, self.value_words, lanes)):
                count = self.frame.size(kernel.value.shape[3]) - column
                packed = self._interleave([(row + column).load(lanes, count) for row in rows])
                (self.values + step * self.value_words + column).store(packed)
        # A repeated row has no weight, but zero times an infinite value would be NaN.
        for step in loop((self.key_count + (depth - 1)) // depth, self.used_keys // depth):
            for column in range(0, self.value_words, lanes):
                (self.values + step * self.value_words + column).store(const(0, INT32, lanes))

    def pack_queries(self, first: Value, width: int) -> None:
        """Transposes `width` vectors of queries, and their rows of the masks in which each has its own."""
        kernel, lanes, columns = self.kernel, self.lanes, self.tile.columns
        for offset in loop(0, width * lanes, lanes):
            queries = [first + offset + i for i in range(lanes)]
            for word in self.frame.interleaved(range(0, self.key_words, lanes), 2):
                square = [self._words(self.query, kernel.query, query, word) for query in queries]
                for i, vector in enumerate(transpose(square)):
                    (self.queries + (word + i) * columns + offset).store(vector)
            for mask in self.masks:
                if _differs_by_query(mask.layout):
                    self._pack_mask(mask, queries, mask.packed + offset)

    def _pack_mask(self, mask: _Mask, queries: Sequence[Value], packed: Pointer) -> None:
        lanes, columns, stride = self.lanes, self.tile.columns, self.frame.size(mask.layout.strides[3])
        for key, count in vector_loop(self.key_count, lanes):
            rows = [self._row(mask.tensor, mask.layout, query) + key * stride for query in queries]
            for i, vector in enumerate(transpose([row.load(lanes, count, stride).to(FLOAT32) for row in rows])):
                (packed + (key + i) * columns).store(vector)
        for key in loop(self.key_count, self.used_keys):
            (packed + key * columns).store((packed + (key - 1) * columns).load(lanes))

    def score(self, block: Value, width: int) -> list[Value]:
        """Writes the masked scores, and returns each query's highest."""
        lanes, rows, columns = self.lanes, self.tile.rows, self.tile.columns
        highest = [Var(const(self.kernel.least_peak, FLOAT32, lanes)) for _ in range(width)]
        words = self.frame.size(ceil_div(self.kernel.key.shape[3], self.dot.values_per_word))
        steps = self.key_words if self.frame.isa.by_element else words  # whole vectors, which end in zeros
        for key in loop(0, self.used_keys, rows):
            self._prefetch_next_head(block, key)
            keys = self.keys + key * self.key_words
            products = k_loop(
                self.frame.isa,
                self.dot,
                [[const(0, FLOAT32, lanes)] * width] * rows,
                steps,
                LeftOperand(lambda i, step, keys=keys: keys + i * self.key_words + step),  # type: ignore[misc]
                Matrix(self.queries, columns),
                multiple=self.key_words,
            )
            for j, top in enumerate(highest):
                scores = []
                for i in self.frame.interleaved(range(rows)):
                    place = (key + i) * columns + j * lanes
                    masks = [
                        (packed + place).load(lanes) if _differs_by_query(layout) else packed[key + i].splat(lanes)
                        for _, layout, packed in self.masks
                    ]
                    scores.append(self.kernel.score(products[i][j], masks))
                    (self.scores + place).store(scores[-1])
                top.value = larger(top.value, tree_reduce(larger, scores))
        for key in loop(self.key_count, self.used_keys):  # repeats of the last key, which left the highest as it was
            for j in range(width):
                (self.scores + key * columns + j * lanes).store(const(-math.inf, FLOAT32, lanes))
        return [top.value for top in highest]

    def exponentiate(self, highest: Sequence[Value]) -> None:
        """Turns scores into weights, packed along the keys. They are divided by their total only after blending."""
        lanes, depth, columns = self.lanes, self.dot.values_per_word, self.tile.columns
        tolerance = vector_math.FINE if self.dot.left == FLOAT32 else vector_math.COARSE
        totals = [Var(const(0, FLOAT32, lanes)) for _ in highest]
        isa = self.frame.isa

        def score(j: int, key: Index) -> Value:
            return (self.scores + key * columns + j * lanes).load(lanes)

        def keep(j: int, word: Value, weights: Sequence[Value]) -> None:
            (self.scores.cast(INT32) + word * columns + j * lanes).store(self._interleave(weights))

        if isa.in_order:
            for j, top in enumerate(highest):
                weights, load = [], partial(score, j)
                for first, i, weight in pipelined_exp(self.used_keys, isa.in_flight, load, top, totals[j], tolerance):
                    weights.append(weight)
                    if len(weights) % depth == 0:
                        keep(j, first // depth + i // depth, weights[-depth:])
        else:
            for word in loop(0, self.used_keys // depth):
                for j, top in enumerate(highest):
                    scores = [score(j, word * depth + k) for k in range(depth)]
                    weights = [vector_math.exp_of_negative(x - top, isa, tolerance) for x in scores]
                    totals[j].value += tree_reduce(Value.__add__, weights)
                    keep(j, word, weights)
        for j, total in enumerate(totals):
            (self.inverses + j * lanes).store(1 / larger(total.value, 0.5))  # it is under 1 only with no keys

    def blend_values(self, first: Value, count: Value) -> None:
        kernel, lanes, rows, columns = self.kernel, self.lanes, self.tile.rows, self.tile.columns
        for column, left_over in vector_loop(self.frame.size(kernel.value.shape[3]), columns):
            width = columns if left_over is None else left_over
            assert isinstance(width, int)
            for query in loop(0, count, rows):
                weights = self.scores + query
                sums = k_loop(
                    self.frame.isa,
                    self.dot,
                    [[const(0, FLOAT32, lanes)] * -(-width // lanes)] * rows,
                    self.used_keys // self.dot.values_per_word,
                    LeftOperand(lambda i, step, weights=weights: weights + step * columns + i, True),  # type: ignore[misc]
                    Matrix(self.values + column, self.value_words),
                    multiple=rows // self.dot.values_per_word,
                )
                for i, row in enumerate(sums):
                    with when(query + i < count):
                        inverse = self.inverses[query + i]
                        result = self.frame.at(self.result, kernel.result, [*self.place, first + query + i, column])
                        for j, total in enumerate(row):
                            blended = (
                                select(inverse.equals(inverse), total * inverse, 0)
                                if kernel.op.zero_nan
                                else total * inverse
                            )
                            (result + j * lanes).store(blended, width - j * lanes)

    def _prefetch_next_head(self, block: Value, key: Value) -> None:
        """Each tile of scores fetches a few tokens. Another core may have written them, far from this one's cache."""
        kernel, rows = self.kernel, self.tile.rows
        together = self.frame.size(ceil_div(rows, maximum(kernel.query_blocks, 1)))
        first = (block * self.used_keys + key) // rows * together
        for token in loop(first, smaller(first + together, self.key_count)):
            for tensor, layout in (self.query, kernel.query), (self.key, kernel.key), (self.value, kernel.value):
                row = self.frame.at(tensor, layout, [*self._head_in(layout, ahead=1), token])
                for column in range(0, self.frame.size(layout.shape[3]), ALIGNMENT // layout.dtype.itemsize):
                    (row + column).prefetch(level=2)

    def _row(self, tensor: Pointer, layout: Layout, token: Index) -> Pointer:
        last = self.frame.size(layout.shape[2] - 1)
        return self.frame.at(tensor, layout, [*self._head_in(layout), smaller(token, last)])

    def _head_in(self, layout: Layout, ahead: int = 0) -> list[Index]:
        (batch, head), is_shared = self.place, layout.shape[1] != self.kernel.query.shape[1]
        return [batch, (head + ahead) // (self.kernel.op.gqa_group_size if is_shared else 1)]

    def _words(self, tensor: Pointer, layout: Layout, token: Index, word: int) -> Value:
        """A vector of a row's words in the product's type, zero past its end."""
        start = word * self.dot.values_per_word
        values = (self._row(tensor, layout, token) + start).load(
            self.lanes * self.dot.values_per_word, self.frame.size(layout.shape[3]) - start
        )
        return values.to(self.dot.left).bits(INT32)

    def _interleave(self, rows: Sequence[Value]) -> Value:
        """One word for each column, holding its value in each of the rows."""
        words = concat(rows).to(self.dot.left).bits(np.dtype(f"i{self.dot.left.itemsize}"))
        return words.shuffle(interleaving(len(rows), self.lanes)).bits(INT32)
