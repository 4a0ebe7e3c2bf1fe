"""Fused attention, `softmax(query @ key.T * scale + masks) @ value`, which never holds the whole matrix of scores.

A task first packs the keys and values of one head into scratch. It then takes one block of NR queries at a time, and:

- packs the queries, transposed;
- computes their scores against all the keys with the K loop of `k_loop`, MR keys at a time, and tracks each query's
  maximum;
- replaces the scores by their exponentials, and adds those up;
- multiplies them by the values, and divides by their sum as it stores the result.

A block's scores against all the keys are kept, so this is an ordinary softmax, with none of the rescaling of an online
one. Scores are held transposed, one query in each lane, so the softmax needs no horizontal reductions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from palmtop.backends.cpu.kernels import vector_math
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
class AttentionKernel(Kernel):
    """What the two attention kernels share.

    Operands: the result, query, key and value, as [batch][head][token][width] with dense rows of a fixed width, and
    then any masks.
    """

    op: ops.Attention
    result: Layout
    query: Layout
    key: Layout
    value: Layout
    masks: tuple[Layout, ...]

    @property
    def initial_max(self) -> float:
        """Where the softmax's running maximum starts.

        If a query's scores are all -inf, subtracting a finite maximum gives it weights of zero, and subtracting -inf
        gives it NaN.
        """
        return float(np.finfo(FLOAT32).min) if self.op.zero_masked_rows else -math.inf

    def score(self, product: Value, masks: Sequence[Value]) -> Value:
        """Scales and masks a vector of query-key products. A boolean mask may have been converted to numbers."""
        masks_and_fills = self.op.with_fills(masks)
        if masks_and_fills and masks_and_fills[0][1] is None:
            score = fma(product, self.op.scale, masks_and_fills.pop(0)[0])
        else:
            score = product * self.op.scale
        for mask, fill in masks_and_fills:
            score = score + mask if fill is None else select(mask.to(BOOL), score, fill)
        return score


@dataclass(frozen=True)
class Attention(AttentionKernel):
    """The tiled kernel. The rows of its `tile` are keys and its columns queries, until it multiplies by the values."""

    tile: RegisterTile

    @property
    def query_blocks(self) -> Dim:
        return ceil_div(self.query.shape[2], self.tile.columns)

    @property
    def grid(self) -> tuple[Dim, Dim, Dim]:
        """Batch, heads, and parts of a head.

        Each part packs the keys and values again, so heads are split only to feed idle threads.
        """
        batch, heads = self.query.shape[:2]
        return batch, heads, minimum(ceil_div(3 * THREADS - 2, maximum(batch * heads, 1)), self.query_blocks)

    @property
    def padded_keys(self) -> Dim:
        return round_up(self.key.shape[2], max(self.tile.rows, self.tile.isa.lanes))

    @property
    def key_words(self) -> Dim:
        """The words of a packed key or query, padded to whole vectors."""
        return round_up(ceil_div(self.key.shape[3], self.tile.dot.values_per_word), self.tile.isa.lanes)

    @property
    def value_words(self) -> Dim:
        """The words in a packed row of values, padded to whole tiles."""
        return round_up(self.value.shape[3], self.tile.columns)

    @property
    def mask_arrays(self) -> list[str]:
        """The name of the scratch array into which each mask is packed.

        The first mask that differs by query needs no array of its own: it is packed where the scores will overwrite it.
        """
        first = next((i for i, mask in enumerate(self.masks) if _differs_by_query(mask)), None)
        return ["scores" if i == first else f"mask {i}" for i in range(len(self.masks))]

    @property
    def scratch(self) -> Scratch:
        keys = self.padded_keys
        columns, isa = self.tile.columns, self.tile.isa
        read_ahead = isa.in_flight if isa.in_order else 0  # keys that `pipelined_exp` loads past the end
        masks = {
            name: (FLOAT32, keys * columns if _differs_by_query(mask) else keys)  # [key][query] or [key]
            for name, mask in zip(self.mask_arrays, self.masks, strict=True)
        }
        return masks | {
            "keys": (INT32, keys * self.key_words),  # [key][word]
            "values": (INT32, keys // self.tile.dot.values_per_word * self.value_words),  # [word of keys][column]
            "queries": (INT32, self.key_words * columns),  # [word][query]
            "scores": (FLOAT32, (keys + read_ahead) * columns),  # [key][query]; the weights overwrite them
            "inverses": (FLOAT32, columns),  # the inverse of each query's total weight
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *batch_and_head, part = frame.unravel(task, self.grid)
        head = _Head(self, frame, batch_and_head, operands)
        head.pack_keys_and_values()
        lanes, columns = frame.isa.lanes, self.tile.columns
        for block in loop(*split_range(frame.size(self.query_blocks), frame.size(self.grid[2]), part)):
            first = block * columns
            count = smaller(head.query_count - first, columns)
            for vectors in switch((count + (lanes - 1)) // lanes, range(1, self.tile.vectors + 1)):
                head.pack_queries(first, vectors)
                head.exponentiate(head.score(block, vectors))
            head.multiply_values(first, count)


def _differs_by_query(mask: Layout) -> bool:
    return mask.strides[2] != 0


class _Mask(NamedTuple):
    tensor: Pointer
    layout: Layout
    packed: Pointer


class _Head:
    """Writes the stages of attention for one head.

    Rows past the last query or key repeat it, so no load needs a guard.
    """

    def __init__(
        self, kernel: Attention, frame: Frame, batch_and_head: Sequence[Index], operands: Sequence[Pointer]
    ) -> None:
        self.kernel, self.frame, self.batch_and_head = kernel, frame, batch_and_head
        self.tile = kernel.tile
        self.dot = kernel.tile.dot
        self.lanes = frame.isa.lanes
        self.result, self.query, self.key, self.value, *masks = operands
        self.packed_keys = kernel.scratch_array(frame, "keys")
        self.packed_values = kernel.scratch_array(frame, "values")
        self.packed_queries = kernel.scratch_array(frame, "queries")
        self.scores = kernel.scratch_array(frame, "scores")
        self.inverses = kernel.scratch_array(frame, "inverses")
        self.masks = [
            _Mask(tensor, layout, kernel.scratch_array(frame, name))
            for tensor, layout, name in zip(masks, kernel.masks, kernel.mask_arrays, strict=True)
        ]
        self.query_count = frame.size(kernel.query.shape[2])
        self.key_count = frame.size(kernel.key.shape[2])
        self.tiled_keys = frame.size(round_up(kernel.key.shape[2], self.tile.rows))  # rounded up to whole tiles
        self.key_words = frame.size(kernel.key_words)
        self.value_words = frame.size(kernel.value_words)

    def pack_keys_and_values(self) -> None:
        """Converts the keys and values to the product's type, and packs the masks that are the same for every query."""
        kernel, lanes = self.kernel, self.lanes
        per_word = self.dot.values_per_word
        for key in loop(0, self.tiled_keys):
            for word in self.frame.interleaved(range(0, self.key_words, lanes)):
                (self.packed_keys + key * self.key_words + word).store(self._words(self.key, kernel.key, key, word))
            for mask in self.masks:
                if not _differs_by_query(mask.layout):
                    coordinates = [*self.batch_and_head, 0, smaller(key, self.key_count - 1)]
                    mask.packed[key] = self.frame.at(mask.tensor, mask.layout, coordinates).load()
        for step in loop(0, self.tiled_keys // per_word):
            rows = [self._row(self.value, kernel.value, step * per_word + k) for k in range(per_word)]
            for column in self.frame.interleaved(range(0, self.value_words, lanes)):
                count = self.frame.size(kernel.value.shape[3]) - column
                packed = self._pack_words([(row + column).load(lanes, count) for row in rows])
                (self.packed_values + step * self.value_words + column).store(packed)
        # The rows past the last key are zeroed. Their weights are zero, but zero times an infinite value would be NaN.
        for step in loop((self.key_count + (per_word - 1)) // per_word, self.tiled_keys // per_word):
            for column in range(0, self.value_words, lanes):
                (self.packed_values + step * self.value_words + column).store(const(0, INT32, lanes))

    def pack_queries(self, first: Value, vectors: int) -> None:
        """Transposes so many `vectors` of queries, and their rows of the masks that differ by query."""
        kernel, lanes, columns = self.kernel, self.lanes, self.tile.columns
        for offset in loop(0, vectors * lanes, lanes):
            queries = [first + offset + i for i in range(lanes)]
            for word in self.frame.interleaved(range(0, self.key_words, lanes), 2):
                square = [self._words(self.query, kernel.query, query, word) for query in queries]
                for i, vector in enumerate(transpose(square)):
                    (self.packed_queries + (word + i) * columns + offset).store(vector)
            for mask in self.masks:
                if _differs_by_query(mask.layout):
                    self._pack_mask(mask, queries, mask.packed + offset)

    def _pack_mask(self, mask: _Mask, queries: Sequence[Value], packed: Pointer) -> None:
        lanes, columns = self.lanes, self.tile.columns
        stride = self.frame.size(mask.layout.strides[3])
        for key, count in vector_loop(self.key_count, lanes):
            rows = [self._row(mask.tensor, mask.layout, query) + key * stride for query in queries]
            for i, vector in enumerate(transpose([row.load(lanes, count, stride).to(FLOAT32) for row in rows])):
                (packed + (key + i) * columns).store(vector)
        for key in loop(self.key_count, self.tiled_keys):
            (packed + key * columns).store((packed + (key - 1) * columns).load(lanes))

    def score(self, block: Value, vectors: int) -> list[Value]:
        """Stores the masked scores of so many `vectors` of queries, and returns each query's maximum."""
        lanes, rows, columns = self.lanes, self.tile.rows, self.tile.columns
        maxima = [Var(const(self.kernel.initial_max, FLOAT32, lanes)) for _ in range(vectors)]
        words = self.frame.size(ceil_div(self.kernel.key.shape[3], self.dot.values_per_word))
        # Multiplying by element takes whole vectors of words, which is safe because the padding is zero.
        steps = self.key_words if self.frame.isa.by_element else words
        for key in loop(0, self.tiled_keys, rows):
            self._prefetch_next_head(block, key)
            products = k_loop(
                self.frame.isa,
                self.dot,
                initial=[[const(0, FLOAT32, lanes)] * vectors] * rows,
                left=self._keys_from(key),
                steps=steps,
                right=Matrix(self.packed_queries, columns),
                multiple=self.key_words,
            )
            for j, maximum_score in enumerate(maxima):
                scores = []
                for i in self.frame.interleaved(range(rows)):
                    offset = (key + i) * columns + j * lanes
                    masks = [
                        (packed + offset).load(lanes) if _differs_by_query(layout) else packed[key + i].splat(lanes)
                        for _, layout, packed in self.masks
                    ]
                    scores.append(self.kernel.score(products[i][j], masks))
                    (self.scores + offset).store(scores[-1])
                maximum_score.value = larger(maximum_score.value, tree_reduce(larger, scores))
        # The keys past the end repeated the last one, so they left the maxima alone. Now they must get no weight.
        for key in loop(self.key_count, self.tiled_keys):
            for j in range(vectors):
                (self.scores + key * columns + j * lanes).store(const(-math.inf, FLOAT32, lanes))
        return [maximum_score.value for maximum_score in maxima]

    def exponentiate(self, maxima: Sequence[Value]) -> None:
        """Replaces the scores by exp(score - maximum), packed along the keys, and stores their sum's inverse."""
        lanes, columns = self.lanes, self.tile.columns
        per_word = self.dot.values_per_word
        tolerance = vector_math.FINE if self.dot.left == FLOAT32 else vector_math.COARSE
        totals = [Var(const(0, FLOAT32, lanes)) for _ in maxima]
        isa = self.frame.isa

        def score(j: int, key: Index) -> Value:
            return (self.scores + key * columns + j * lanes).load(lanes)

        def store_weights(j: int, word: Value, weights: Sequence[Value]) -> None:
            (self.scores.cast(INT32) + word * columns + j * lanes).store(self._pack_words(weights))

        if isa.in_order:
            for j, maximum_score in enumerate(maxima):
                weights = []
                load = partial(score, j)
                stream = pipelined_exp(self.tiled_keys, isa.in_flight, load, maximum_score, totals[j], tolerance)
                for first, i, weight in stream:
                    weights.append(weight)
                    if len(weights) % per_word == 0:
                        store_weights(j, first // per_word + i // per_word, weights[-per_word:])
        else:
            for word in loop(0, self.tiled_keys // per_word):
                for j, maximum_score in enumerate(maxima):
                    scores = [score(j, word * per_word + k) for k in range(per_word)]
                    weights = [vector_math.exp_of_negative(x - maximum_score, isa, tolerance) for x in scores]
                    totals[j].value += tree_reduce(Value.__add__, weights)
                    store_weights(j, word, weights)
        for j, total in enumerate(totals):
            (self.inverses + j * lanes).store(1 / larger(total.value, 0.5))  # under 1 only if no key is visible

    def multiply_values(self, first: Value, count: Value) -> None:
        """Multiplies the weights of `count` queries by the values, and stores the results from row `first` on."""
        lanes, rows, columns = self.lanes, self.tile.rows, self.tile.columns
        for column, remainder in vector_loop(self.frame.size(self.kernel.value.shape[3]), columns):
            width = columns if remainder is None else remainder
            assert isinstance(width, int)
            for query in loop(0, count, rows):
                sums = k_loop(
                    self.frame.isa,
                    self.dot,
                    initial=[[const(0, FLOAT32, lanes)] * math.ceil(width / lanes)] * rows,
                    left=self._weights_from(query),
                    steps=self.tiled_keys // self.dot.values_per_word,
                    right=Matrix(self.packed_values + column, self.value_words),
                    multiple=rows // self.dot.values_per_word,
                )
                for i, row in enumerate(sums):
                    with when(query + i < count):
                        inverse = self.inverses[query + i]
                        coordinates = [*self.batch_and_head, first + query + i, column]
                        self._store_row(coordinates, row, inverse, width)

    def _keys_from(self, first: Value) -> LeftOperand:
        keys = self.packed_keys + first * self.key_words
        return LeftOperand(lambda row, step: keys + row * self.key_words + step)

    def _weights_from(self, query: Value) -> LeftOperand:
        weights = self.scores + query
        return LeftOperand(lambda row, step: weights + step * self.tile.columns + row, transposed=True)

    def _store_row(self, coordinates: Sequence[Index], sums: Sequence[Value], inverse: Value, width: int) -> None:
        """Normalises one query's sums by the `inverse` of its total weight, and stores `width` of them."""
        result = self.frame.at(self.result, self.kernel.result, coordinates)
        for j, total in enumerate(sums):
            output = select(inverse.equals(inverse), total * inverse, 0) if self.kernel.op.zero_nan else total * inverse
            (result + j * self.lanes).store(output, width - j * self.lanes)

    def _prefetch_next_head(self, block: Value, key: Value) -> None:
        """Prefetches a few of the next head's tokens, which may be in another core's cache, with each tile."""
        kernel, rows = self.kernel, self.tile.rows
        tokens_per_tile = self.frame.size(ceil_div(rows, maximum(kernel.query_blocks, 1)))
        first = (block * self.tiled_keys + key) // rows * tokens_per_tile
        for token in loop(first, smaller(first + tokens_per_tile, self.key_count)):
            for tensor, layout in (self.query, kernel.query), (self.key, kernel.key), (self.value, kernel.value):
                row = self.frame.at(tensor, layout, [*self._head_in(layout, ahead=1), token])
                for column in range(0, self.frame.size(layout.shape[3]), ALIGNMENT // layout.dtype.itemsize):
                    (row + column).prefetch(level=2)

    def _row(self, tensor: Pointer, layout: Layout, token: Index) -> Pointer:
        last = self.frame.size(layout.shape[2] - 1)
        return self.frame.at(tensor, layout, [*self._head_in(layout), smaller(token, last)])

    def _head_in(self, layout: Layout, ahead: int = 0) -> list[Index]:
        """The batch and head in this operand. With grouped-query attention, keys and values have fewer heads."""
        batch, head = self.batch_and_head
        is_grouped = layout.shape[1] != self.kernel.query.shape[1]
        return [batch, (head + ahead) // (self.kernel.op.gqa_group_size if is_grouped else 1)]

    def _words(self, tensor: Pointer, layout: Layout, token: Index, word: int) -> Value:
        """Loads a vector of a token's row from this `word` on, in the product's type and padded with zeros."""
        start = word * self.dot.values_per_word
        address = self._row(tensor, layout, token) + start
        values = address.load(self.lanes * self.dot.values_per_word, self.frame.size(layout.shape[3]) - start)
        return values.to(self.dot.left).bits(INT32)

    def _pack_words(self, rows: Sequence[Value]) -> Value:
        """Converts consecutive rows along K to the product's type, and interleaves them into a word a column."""
        words = concat(rows).to(self.dot.left).bits(np.dtype(f"i{self.dot.left.itemsize}"))
        return words.shuffle(interleaving(len(rows), self.lanes)).bits(INT32)
