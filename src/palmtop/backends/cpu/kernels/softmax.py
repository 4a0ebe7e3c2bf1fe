"""A softmax along dense rows, each finished while it is in cache."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.codegen import vector_math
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
    frame: Frame, weights: Pointer | None, scores: Pointer, length: Index, least: float = -math.inf
) -> tuple[Value, Value]:
    """weights = exp(scores - their highest). Returns the weights' total, and that highest, which is `least` or more."""
    lanes = frame.isa.lanes

    def score(position: Index, count: Index | None) -> Value:
        x = (scores + position).load(lanes, count)
        return x if count is None else select(iota(lanes, INT64) < count, x, -math.inf)

    highest, total = Var(const(least, FLOAT32, lanes)), Var(const(0, FLOAT32, lanes))
    for position, count in vector_loop(length, lanes):
        highest.value = larger(highest.value, score(position, count))
    top = reduce_lanes(larger, highest.value)
    for position, count in vector_loop(length, lanes):
        weight = vector_math.exp_of_negative(score(position, count) - top, frame.isa, vector_math.FINE)
        if weights:
            (weights + position).store(weight, count)
        total.value += weight
    return reduce_lanes(operator.add, total.value), top


@dataclass(frozen=True)
class Softmax(WholeRowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for (result, source), length in self.rows(frame, task, operands):
            inverse = 1 / exponentiate(frame, result.pointer, source.pointer, length)[0]
            for position, count in vector_loop(length, frame.isa.lanes):
                place = result.pointer + position
                place.store(place.load(frame.isa.lanes, count) * inverse, count)


@dataclass(frozen=True)
class LogSoftmax(WholeRowKernel):
    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for (result, source), length in self.rows(frame, task, operands):
            total, top = exponentiate(frame, None, source.pointer, length)
            log_total = vector_math.log(total.splat(frame.isa.lanes), frame.isa)
            for position, count in vector_loop(length, frame.isa.lanes):
                x = (source.pointer + position).load(frame.isa.lanes, count)
                (result.pointer + position).store(x - top - log_total, count)
