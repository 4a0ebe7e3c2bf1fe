"""Kernels that normalise rows, and quantise them for packed dot products. Each workgroup takes one row."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from palmtop.backends.lowering import rotation
from palmtop.backends.shaders.arithmetic.floats import divide
from palmtop.backends.shaders.kernels.base import Kernel, Line, Tensor, threads_for, workgroup_reduce, workgroup_sum
from palmtop.backends.shaders.lang import (  # fmt: skip
    F32,
    I32,
    U32,
    Index,
    Value,
    Var,
    call,
    const,
    fma,
    larger,
    loop,
    select,
    smaller,
    vector,
    when,
    workgroup,
)
from palmtop.graph.dims import fixed

THREAD_VECTORS = 8
"""The vectors of a rotated row that one thread holds: a quarter of a block."""
MAX_THREADS = 256
MAX_QUANTISED_WIDTH = MAX_THREADS * 4 * THREAD_VECTORS


@dataclass(frozen=True)
class LayerNorm(Kernel):
    epsilon: float

    def emit(self, result: Tensor, x: Tensor, gamma: Tensor, beta: Tensor) -> None:
        threads = threads_for(fixed(x.shape[-1]) // 8)
        _normalise((result, x, gamma, beta), *workgroup(threads, x.layout.rows), threads, self.epsilon)


@dataclass(frozen=True)
class Quantise(Kernel):
    """Smooths and rotates a row as `lowering.rotation` describes, and stores it in int8, followed by its scale."""

    def emit(self, result: Tensor, x: Tensor, smoothing: Tensor) -> None:
        threads = threads_for(fixed(x.shape[-1]) // (4 * THREAD_VECTORS), MAX_THREADS)
        row, thread = workgroup(threads, x.layout.rows)
        _quantise(result.in_lanes(4).row(row), x.in_lanes(4).row(row).load, smoothing.in_lanes(4), thread, threads)


@dataclass(frozen=True)
class NormaliseAndQuantise(Kernel):
    """`LayerNorm` and `Quantise` in one dispatch. The layer that reads the int8 rows has gamma and beta folded in."""

    epsilon: float

    def emit(
        self, result: Tensor, quantised: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, smoothing: Tensor
    ) -> None:
        threads = threads_for(fixed(x.shape[-1]) // (4 * THREAD_VECTORS), MAX_THREADS)
        row, thread = workgroup(threads, x.layout.rows)
        normal = _normalise((result, x, gamma, beta), row, thread, threads, self.epsilon)
        _quantise(quantised.in_lanes(4).row(row), normal, smoothing.in_lanes(4), thread, threads)


def _normalise(
    operands: Sequence[Tensor], row: Value, thread: Value, threads: int, epsilon: float
) -> Callable[[Index], Value]:
    """Store the normalised row, and return a function that loads it as it is before gamma and beta are applied.

    The variance is taken around the mean, in a second pass over the cached row, so that large values do not cancel.
    """
    result, x, gamma, beta = (operand.in_lanes(4) for operand in operands)
    line = x.row(row)
    width = fixed(x.shape[-1])

    def mean_of(term: Callable[[Index], Value]) -> Value:
        total = Var(const(0, F32, 4))
        for i in loop(thread, fixed(x.length), threads):
            positions = vector([const(4 * i + lane, I32) for lane in range(4)]) if width % 4 else None
            total.value += term(i) if positions is None else select(positions < width, term(i), 0)
        return divide(workgroup_sum(call("dot", total.value, 1.0, lanes=1), thread, threads), const(width, F32))

    mean = mean_of(line.load)
    scale = 1 / call("sqrt", mean_of(lambda i: (line.load(i) - mean) * (line.load(i) - mean)) + epsilon)
    for i in loop(thread, fixed(x.length), threads):
        result.row(row).store(i, fma((line.load(i) - mean) * scale, gamma.at().load(i), beta.at().load(i)))
    return lambda i: (line.load(i) - mean) * scale


def _quantise(result: Line, load: Callable[[Index], Value], smoothing: Tensor, thread: Value, threads: int) -> None:
    """Four threads share a block. Each reads all of it and computes its own quarter, so they need no barrier."""
    busy_threads = fixed(smoothing.length) // THREAD_VECTORS
    part = smaller(thread, busy_threads - 1)
    sums = [Var(const(0, F32, 4)) for _ in range(THREAD_VECTORS)]
    for quarter in loop(0, rotation.BLOCK // (4 * THREAD_VECTORS)):
        both = part & quarter  # an entry of a Hadamard matrix is -1 if its row and column share an odd number of bits
        sign = select(((both ^ (both >> 1)) & 1) > 0, -1, 1, F32)
        for j, total in enumerate(sums):
            i = ((part & ~3) + quarter) * THREAD_VECTORS + j
            total.value = fma(fma(load(i), smoothing.at(0).load(i), smoothing.at(1).load(i)), sign, total.value)
    rotated = _butterflies([vector(_butterflies([total.value[lane] for lane in range(4)])) for total in sums])

    magnitudes = reduce(larger, (x.bits(U32) & 0x7FFFFFFF for x in rotated))  # as bits, NaN is the largest
    (largest,) = workgroup_reduce([reduce(larger, (magnitudes[lane] for lane in range(4)))], larger, thread, threads)
    max_abs = larger(largest, const(rotation.MIN_RANGE, F32).bits(U32)).bits(F32)
    quantised = [call("rint", x * (rotation.MAX_QUANTISED / max_abs)).to(I32).bits(U32) & 0xFF for x in rotated]
    words = [reduce(operator.or_, (x[lane] << 8 * lane for lane in range(4))) for x in quantised]
    for j in range(THREAD_VECTORS // 4):  # spare threads repeat the last one's work
        result.store(part * (THREAD_VECTORS // 4) + j, vector(words[4 * j : 4 * j + 4]))
    with when(thread.equals(0)):
        result.store(busy_threads * (THREAD_VECTORS // 4), (max_abs / rotation.MAX_QUANTISED).bits(U32))


def _butterflies(values: list[Value]) -> list[Value]:
    """The unnormalised Hadamard transform."""
    if len(values) == 1:
        return values
    first, second = _butterflies(values[: len(values) // 2]), _butterflies(values[len(values) // 2 :])
    return [*map(operator.add, first, second), *map(operator.sub, first, second)]
