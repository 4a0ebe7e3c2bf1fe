"""Softmax and log-softmax along dense rows.

Each row takes three passes while it is in cache: one for its maximum, one for the exponentials and their sum, and one
to normalise. A task is a few whole rows. Operands: the result and the source.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels import vector_math
from palmtop.backends.cpu.kernels.base import Frame
from palmtop.backends.cpu.kernels.strided import WholeRowKernel
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT64,
    Index,
    Pointer,
    Value,
    Var,
    const,
    iota,
    larger,
    reduce_lanes,
    select,
    vector_loop,
)


def exponentiate(
    frame: Frame, weights: Pointer | None, scores: Pointer, length: Index, initial_max: float = -math.inf
) -> tuple[Value, Value]:
    """Computes exp(scores - max(scores)), and stores it in `weights` if that is given.

    Returns the sum of the exponentials, and the maximum, which is at least `initial_max`.
    """
    lanes = frame.isa.lanes

    def score(position: Index, count: Index | None) -> Value:
        x = (scores + position).load(lanes, count)
        return x if count is None else select(iota(lanes, INT64) < count, x, -math.inf)

    running_max = Var(const(initial_max, FLOAT32, lanes))
    total = Var(const(0, FLOAT32, lanes))
    for position, count in vector_loop(length, lanes):
        running_max.value = larger(running_max.value, score(position, count))
    row_max = reduce_lanes(larger, running_max.value)
    for position, count in vector_loop(length, lanes):
        weight = vector_math.exp_of_negative(score(position, count) - row_max, frame.isa, vector_math.FINE)
        if weights:
            (weights + position).store(weight, count)
        total.value += weight
    return reduce_lanes(operator.add, total.value), row_max


@dataclass(frozen=True)
class Softmax(WholeRowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for (result, source), length in self.rows(frame, task, operands):
            total, _ = exponentiate(frame, result.pointer, source.pointer, length)
            inverse = 1 / total
            for position, count in vector_loop(length, frame.isa.lanes):
                address = result.pointer + position
                address.store(address.load(frame.isa.lanes, count) * inverse, count)


@dataclass(frozen=True)
class LogSoftmax(WholeRowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for (result, source), length in self.rows(frame, task, operands):
            total, row_max = exponentiate(frame, None, source.pointer, length)
            log_total = vector_math.log(total.splat(frame.isa.lanes), frame.isa)
            for position, count in vector_loop(length, frame.isa.lanes):
                x = (source.pointer + position).load(frame.isa.lanes, count)
                (result.pointer + position).store(x - row_max - log_total, count)
