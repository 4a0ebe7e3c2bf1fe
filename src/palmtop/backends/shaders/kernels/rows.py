"""Normalising rows, and quantising them for packed dot products. A workgroup takes a row."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from palmtop.backends.lowering import rotation
from palmtop.backends.shaders.arithmetic.floats import divide
from palmtop.backends.shaders.kernels.base import Kernel, Line, Tensor, fold, threads_for, workgroup_sum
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

HELD = 8
"""Vectors of a rotated row that one thread holds: a quarter of a block."""
WIDEST_QUANTISED = 256 * 4 * HELD


@dataclass(frozen=True)
class LayerNorm(Kernel):
    epsilon: float

    def emit(self, result: Tensor, x: Tensor, gain: Tensor, shift: Tensor) -> None:
        threads = threads_for(fixed(x.shape[-1]) // 8)
        _normalise((result, x, gain, shift), *workgroup(threads, x.layout.rows), threads, self.epsilon)


@dataclass(frozen=True)
class Quantise(Kernel):
    """Balances and rotates a row as `lowering.rotation` says, and stores its int8 levels followed by their scale."""

    def emit(self, result: Tensor, x: Tensor, balance: Tensor) -> None:
        threads = threads_for(fixed(x.shape[-1]) // (4 * HELD), 256)
        row, thread = workgroup(threads, x.layout.rows)
        _quantise(result.in_lanes(4).row(row), x.in_lanes(4).row(row).load, balance.in_lanes(4), thread, threads)


@dataclass(frozen=True)
class NormaliseAndQuantise(Kernel):
    """Both at once. The layer that reads the levels has the gain and the shift in its weights."""

    epsilon: float

    def emit(self, result: Tensor, levels: Tensor, x: Tensor, gain: Tensor, shift: Tensor, balance: Tensor) -> None:
        threads = threads_for(fixed(x.shape[-1]) // (4 * HELD), 256)
        row, thread = workgroup(threads, x.layout.rows)
        normal = _normalise((result, x, gain, shift), row, thread, threads, self.epsilon)
        _quantise(levels.in_lanes(4).row(row), normal, balance.in_lanes(4), thread, threads)


def _normalise(
    operands: Sequence[Tensor], row: Value, thread: Value, threads: int, epsilon: float
) -> Callable[[Index], Value]:
    """Stores the row, and gives a way to read it as it is before the gain and the shift.

    The variance is taken around the mean, in a second pass over the cached row, so that large values do not cancel.
    """
    result, x, gain, shift = (operand.in_lanes(4) for operand in operands)
    line, width = x.row(row), fixed(x.shape[-1])

    def mean_of(term: Callable[[Index], Value]) -> Value:
        total = Var(const(0, F32, 4))
        for i in loop(thread, fixed(x.length), threads):
            places = vector([const(4 * i + lane, I32) for lane in range(4)]) if width % 4 else None
            total.value += term(i) if places is None else select(places < width, term(i), 0)
        return divide(workgroup_sum(call("dot", total.value, 1.0, lanes=1), thread, threads), const(width, F32))

    mean = mean_of(line.load)
    scale = 1 / call("sqrt", mean_of(lambda i: (line.load(i) - mean) * (line.load(i) - mean)) + epsilon)
    for i in loop(thread, fixed(x.length), threads):
        result.row(row).store(i, fma((line.load(i) - mean) * scale, gain.at().load(i), shift.at().load(i)))
    return lambda i: (line.load(i) - mean) * scale


def _quantise(result: Line, load: Callable[[Index], Value], balance: Tensor, thread: Value, threads: int) -> None:
    """Four threads share a block. Each reads all of it and keeps its own quarter, so they need not meet."""
    working = fixed(balance.length) // HELD
    part = smaller(thread, working - 1)
    sums = [Var(const(0, F32, 4)) for _ in range(HELD)]
    for quarter in loop(0, rotation.BLOCK // (4 * HELD)):
        both = part & quarter
        sign = select(((both ^ (both >> 1)) & 1) > 0, -1, 1, F32)
        for j, total in enumerate(sums):
            i = ((part & ~3) + quarter) * HELD + j
            total.value = fma(fma(load(i), balance.at(0).load(i), balance.at(1).load(i)), sign, total.value)
    held = _butterflies([vector(_butterflies([total.value[lane] for lane in range(4)])) for total in sums])

    sizes = reduce(larger, (x.bits(U32) & 0x7FFFFFFF for x in held))  # as bits, NaN is the largest
    (largest,) = fold([reduce(larger, (sizes[lane] for lane in range(4)))], larger, thread, threads)
    reach = larger(largest, const(rotation.MIN_RANGE, F32).bits(U32)).bits(F32)
    levels = [call("rint", x * (rotation.MAX_QUANTISED / reach)).to(I32).bits(U32) & 0xFF for x in held]
    words = [reduce(operator.or_, (x[lane] << 8 * lane for lane in range(4))) for x in levels]
    for j in range(HELD // 4):  # threads to spare repeat the last one's work
        result.store(part * (HELD // 4) + j, vector(words[4 * j : 4 * j + 4]))
    with when(thread.equals(0)):
        result.store(working * (HELD // 4), (reach / rotation.MAX_QUANTISED).bits(U32))


def _butterflies(values: list[Value]) -> list[Value]:
    """The unnormalised Hadamard transform."""
    if len(values) == 1:
        return values
    first, second = _butterflies(values[: len(values) // 2]), _butterflies(values[len(values) // 2 :])
    return [*map(operator.add, first, second), *map(operator.sub, first, second)]
