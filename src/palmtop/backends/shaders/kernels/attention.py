"""Attention in one dispatch. The scores never reach memory: an online softmax takes the keys a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from palmtop.backends.shaders.arithmetic.functions import exp, is_nan
from palmtop.backends.shaders.kernels.base import THREADS, Kernel, Tensor, only_below, threads_for
from palmtop.backends.shaders.lang import (  # fmt: skip
    F32,
    I32,
    Index,
    Value,
    Var,
    barrier,
    const,
    fma,
    larger,
    loop,
    select,
    shared,
    size,
    smaller,
    unravel,
    vector,
    workgroup,
)
from palmtop.graph import dims, ops

LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Attention(Kernel):
    """A team of threads takes four queries, which are the lanes of its vectors.

    For each block, every member scores four keys and puts their weights in workgroup memory. It then adds the whole
    block's values into its own few columns of the result. Both halves do 16 multiply-adds for two loads.
    """

    op: ops.Attention

    def emit(self, result: Tensor, query: Tensor, key: Tensor, value: Tensor, *masks: Tensor) -> None:
        result, query, key, value = (x.in_lanes(4) for x in (result, query, key, value))
        batch, heads, queries, _ = query.shape
        keys = size(key.shape[2])
        vectors = dims.fixed(value.length)
        members = max(threads_for(vectors, 16), 4)
        teams = THREADS // members
        block = 4 * members
        grid = (batch, heads, dims.ceil_div(queries, 4 * teams))
        group, thread = workgroup(THREADS, dims.product(grid))
        *head, query_block = unravel(group, grid)
        team, member = unravel(thread, (teams, members))
        own_queries = [(query_block * teams + team) * 4 + i for i in range(4)]
        rows = [smaller(row, size(queries - 1)) for row in own_queries]
        columns = [member + first for first in range(0, vectors, members)]

        maxima = shared(F32, 4, THREADS)
        weights = shared(F32, 4, teams * block)
        running_max = Var(const(LOWEST, F32, 4))
        weight_sum = Var(const(0, F32, 4))
        sums = [[Var(const(0, F32, 4)) for _ in columns] for _ in rows]
        for start in loop(0, keys, block):
            own_keys = [start + j * members + member for j in range(4)]
            scores = self._scores(query, key, masks, head, rows, [smaller(k, keys - 1) for k in own_keys])
            maxima[thread] = reduce(larger, scores)
            barrier()
            new_max = reduce(larger, (maxima[team * members + j] for j in range(members)), running_max.value)
            for j, score in enumerate(scores):
                weights[(j * members + member) * teams + team] = exp(score - new_max)
            barrier()
            rescale = exp(running_max.value - new_max)  # what was summed so far is relative to the old maximum
            running_max.value = new_max
            weight_sum.value *= rescale
            for i, row in enumerate(sums):
                for total in row:
                    total.value *= rescale[i]
            for k in loop(0, smaller(keys - start, block)):
                weight = weights[k * teams + team]
                line = value.at(*self._key_head(head), start + k)
                weight_sum.value += weight
                for j, column in enumerate(columns):
                    loaded = line.load(smaller(column, vectors - 1) if vectors % members else column)
                    for i, row in enumerate(sums):
                        row[j].value = fma(weight[i], loaded, row[j].value)

        for i, query_index in enumerate(own_queries):
            with only_below(query_index, queries):
                has_result = weight_sum.value[i] > 0 if self.op.zero_nan else const(keys, I32) > 0
                if self.op.zero_masked_rows:
                    has_result &= is_nan(weight_sum.value[i]) | (weight_sum.value[i] > 0)
                for column, total in zip(columns, sums[i], strict=True):
                    with only_below(column, vectors, certain=vectors % members == 0):
                        result.at(*head, query_index).store(
                            column, select(has_result, total.value / weight_sum.value[i], 0)
                        )

    def _key_head(self, head: Sequence[Index]) -> tuple[Index, Index]:
        """Return the batch and head of the keys and values that serve this batch and head of the queries."""
        batch, number = head
        return batch, number if self.op.gqa_group_size == 1 else number // self.op.gqa_group_size

    def _scores(
        self,
        query: Tensor,
        key: Tensor,
        masks: Sequence[Tensor],
        head: list[Index],
        rows: list[Index],
        keys: list[Index],
    ) -> list[Value]:
        """Return the scaled and masked scores of each of four keys, as a vector over the four queries."""
        query_lines = [query.at(*head, row) for row in rows]
        key_lines = [key.at(*self._key_head(head), k) for k in keys]
        sums = [Var(const(0, F32, 4)) for _ in keys]
        for step in loop(0, size(query.length)):
            loaded = [line.load(step, beyond=0) for line in query_lines]
            transposed = [vector([x[lane] for x in loaded]) for lane in range(4)]
            for total, line in zip(sums, key_lines, strict=True):
                for lane, queries in enumerate(transposed):
                    total.value = fma(queries, line.load(step, beyond=0)[lane], total.value)
        scores = [total.value * self.op.scale for total in sums]
        for mask, fill in self.op.with_fills(masks):
            for j, k in enumerate(keys):
                given = vector([mask.at(*head, row).load(k) for row in rows])
                scores[j] = scores[j] + given if fill is None else select(given.equals(0), fill, scores[j])
        return scores
