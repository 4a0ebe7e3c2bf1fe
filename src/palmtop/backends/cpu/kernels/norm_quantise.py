"""LayerNorm of rows, dynamic quantisation of rows for an int8 product, or both in one pass while a row is in L1.

LayerNorm is the two-pass kind: the mean, and then the variance about it. Quantisation multiplies each channel by its
smoothing scale, rotates the row with a blockwise Hadamard transform to spread its outliers (see `lowering.rotation`),
and rounds it to int8 with one scale for the row. A task takes a small group of rows through each stage together, so
that one row's latency hides behind the work on the next.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch
from palmtop.backends.cpu.kernels.vector_math import ROUNDER
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    Index,
    Pointer,
    Value,
    Var,
    builder,
    concat,
    const,
    deferred_stores,
    dialect,
    fma,
    iota,
    larger,
    loop,
    reduce_lanes,
    select,
    smaller,
    tree_reduce,
    unary,
)
from palmtop.backends.lowering import rotation
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Shape
from palmtop.graph.dims import ceil_div, fixed

PART_VECTORS = 8
"""The vectors of a Hadamard block that are rotated together, where a whole block would need too many registers."""

Positions = list[tuple[Index, int]]
"""The position of each vector in a block of a row, and how many of its lanes are inside the row."""


@dataclass(frozen=True)
class NormQuantise(Kernel):
    """Operands: the `normalised` result, the `quantised` result, the source, gamma, beta, and the smoothing scales.

    An operand that is not needed is never read. Rows are normalised if there is an `epsilon`. A quantised row is
    followed in memory by its float32 scale. It is taken before gamma and beta, which are folded into the next layer's
    weights instead. The smoothing operand holds a scale for each channel, and then an offset for each.
    """

    source: Layout
    group: int  # rows in a task
    epsilon: float | None = None
    normalised: Layout | None = None
    quantised: Layout | None = None

    @property
    def width(self) -> int:
        return fixed(self.source.shape[-1])

    @property
    def grid(self) -> Shape:
        return (ceil_div(self.source.rows, self.group),)

    @property
    def scratch(self) -> Scratch:
        rotated = self.group * rotation.padded(self.width) if self.quantised else 0
        return {
            "means": (FLOAT32, self.group),
            "inverse stds": (FLOAT32, self.group),
            "inverse scales": (FLOAT32, self.group),
            "rotated": (FLOAT32, rotated),
        }

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        first = task * self.group
        group = _RowGroup(self, frame, first, operands)
        height = smaller(frame.size(self.source.rows) - first, self.group)
        if self.epsilon is not None:
            for i in loop(0, height):
                group.find_mean(i)
            for i in loop(0, height):
                group.find_inverse_std(i, self.epsilon)
        for i in loop(0, height):
            group.normalise_and_rotate(i)
        if self.quantised:
            for i in loop(0, height):
                group.quantise(i, self.quantised)


class _RowGroup:
    """Writes the stages for one task's group of rows. Each stage takes the number `i` of a row within the group."""

    def __init__(self, kernel: NormQuantise, frame: Frame, first: Value, operands: Sequence[Pointer]) -> None:
        self.kernel, self.frame, self.first = kernel, frame, first
        self.lanes = frame.isa.lanes
        self.normalised, self.quantised, self.source = operands[:3]
        self.gamma, self.beta, self.smoothing = (vector.cast(FLOAT32) for vector in operands[3:])
        self.means = kernel.scratch_array(frame, "means")
        self.inverse_stds = kernel.scratch_array(frame, "inverse stds")
        self.inverse_scales = kernel.scratch_array(frame, "inverse scales")
        self.rotated = kernel.scratch_array(frame, "rotated")
        # The elements in one iteration of a loop. Code that a browser must download is unrolled less.
        self.unrolled = PART_VECTORS * self.lanes if dialect().jit_compiled else rotation.BLOCK
        self.loaded: dict[object, Value] = {}  # the statistics that each basic block has loaded
        self.held: dict[Pointer, Value] = {}  # the statistics that stay in registers for a whole row
        self.whole = kernel.width // rotation.BLOCK * rotation.BLOCK  # the elements in full Hadamard blocks
        self.padded = rotation.padded(kernel.width)

    def find_mean(self, i: Value) -> None:
        self.means[i] = self._average(lambda total, column, count: total + self._load(i, column, count))

    def find_inverse_std(self, i: Value, epsilon: float) -> None:
        def add_square(total: Value, column: Index, count: int) -> Value:
            x = self._centred(i, column, count)
            return fma(x, x, total)

        self.inverse_stds[i] = 1 / unary("sqrt", self._average(add_square) + epsilon)

    def normalise_and_rotate(self, i: Value) -> None:
        """Stores the normalised row.

        If it is to be quantised, also leaves it rotated in scratch and finds its scale.
        """
        kernel, lanes = self.kernel, self.lanes
        # Compared as integers, magnitudes keep their order and a NaN is the largest.
        largest = Var(const(rotation.MIN_RANGE, FLOAT32, lanes).bits(INT32))

        def store_rotated(positions: Positions, block: Sequence[Value], is_final: bool) -> None:
            for x, (column, _) in zip(block, positions, strict=True):
                self._rotated(i, column).store(x)
            if is_final:
                largest.value = larger(largest.value, tree_reduce(larger, [abs(x).bits(INT32) for x in block]))

        # On an in-order core a whole block would leave no registers to hide latency, so it is rotated in two passes.
        size = PART_VECTORS * lanes if self.frame.isa.in_order else self.unrolled
        if self.frame.isa.in_order and kernel.epsilon is not None:
            self.held = {statistics: statistics[i].splat(lanes) for statistics in (self.means, self.inverse_stds)}
        for positions in self._blocks(size):
            with deferred_stores():
                block = self._normalised(i, positions)
                if kernel.quantised:
                    is_last_block = isinstance(positions[0][0], int)  # the others are in a loop
                    length = self.padded - self.whole if is_last_block else rotation.BLOCK
                    store_rotated(positions, _hadamard(self._smoothed(block, positions)), is_final=length <= size)
        if kernel.quantised:
            for across in self._across_parts(size):
                parts = [self._rotated(i, column).load(lanes) for column, _ in across]
                store_rotated(across, _butterflies(parts), is_final=True)
            scale = reduce_lanes(larger, largest.value).bits(FLOAT32) * (1 / rotation.MAX_QUANTISED)
            (self._row(self.quantised, kernel.quantised, i) + self.padded).cast(FLOAT32).store(scale)
            self.inverse_scales[i] = 1 / scale

    def quantise(self, i: Value, layout: Layout) -> None:
        """Scales the rotated row, and rounds it to bytes."""
        row = self._row(self.quantised, layout, i)
        inverse_scale = self.inverse_scales[i]
        rounder = ROUNDER + self.frame.isa.dots["int8"].left_offset
        # In a browser, four vectors narrow to one whole vector of bytes, which needs no general shuffle.
        vectors_per_store = 4 if dialect().jit_compiled else self.frame.isa.in_flight
        for positions in self._blocks(self.unrolled):
            for start in self.frame.interleaved(range(0, len(positions), vectors_per_store)):
                stored_together = positions[start : start + vectors_per_store]
                rotated = [self._rotated(i, column).load(self.lanes) for column, _ in stored_together]
                rounded = concat([fma(x, inverse_scale, rounder) for x in rotated])
                (row + positions[start][0]).store(rounded.bits(INT32))  # the store keeps each lane's low byte

    def _rotated(self, i: Value, column: Index) -> Pointer:
        return self.rotated + i * self.padded + column

    def _normalised(self, i: Value, positions: Positions) -> list[Value]:
        """Returns these vectors normalised but without gamma and beta.

        If the result with them is wanted, it is stored too.
        """
        if self.kernel.epsilon is None:
            block = [self._load(i, *position) for position in positions]
        else:
            block = [self._centred(i, *position) * self._statistic(self.inverse_stds, i) for position in positions]
        if self.kernel.normalised:
            for x, (column, count) in zip(block, positions, strict=True):
                gamma, beta = ((vector + column).load(self.lanes, count) for vector in (self.gamma, self.beta))
                (self._row(self.normalised, self.kernel.normalised, i) + column).store(fma(x, gamma, beta), count)
        return block

    def _smoothed(self, block: Sequence[Value], positions: Positions) -> list[Value]:
        return [
            fma(x, (self.smoothing + column).load(self.lanes), (self.smoothing + self.padded + column).load(self.lanes))
            for x, (column, _) in zip(block, positions, strict=True)
        ]

    def _statistic(self, statistics: Pointer, i: Value) -> Value:
        """Row `i`'s mean or inverse deviation.

        It is loaded once in a basic block, since LLVM cannot tell that no store changes it.
        """
        if statistics in self.held:
            return self.held[statistics]
        key = statistics, builder().block
        if key not in self.loaded:
            self.loaded[key] = statistics[i]
        return self.loaded[key]

    def _row(self, tensor: Pointer, layout: Layout, i: Value) -> Pointer:
        return self.frame.row(tensor, layout, self.first + i)

    def _load(self, i: Value, column: Index, count: int) -> Value:
        return (self._row(self.source, self.kernel.source, i) + column).load(self.lanes, count).to(FLOAT32)

    def _centred(self, i: Value, column: Index, count: int) -> Value:
        x = self._load(i, column, count) - self._statistic(self.means, i)
        return x if count >= self.lanes else select(iota(self.lanes) < count, x, 0)

    def _average(self, add: Callable[[Value, Index, int], Value]) -> Value:
        """The mean over a row of the terms that `add` adds to an accumulator."""
        totals = [Var(const(0, FLOAT32, self.lanes)) for _ in range(max(4, 2 * self.frame.isa.in_flight))]
        for positions in self._blocks(self.unrolled):
            for total, position in zip(cycle(totals), positions):
                total.value = add(total.value, *position)
        vector = tree_reduce(operator.add, [total.value for total in totals])
        return reduce_lanes(operator.add, vector) * (1 / self.kernel.width)

    def _blocks(self, size: int) -> Iterator[Positions]:
        """Yields the row in parts of `size`: a loop over the full Hadamard blocks, and then the smaller last one."""
        width, lanes = self.kernel.width, self.lanes
        if self.whole:
            for start in loop(0, self.whole, size):
                yield [(start + offset, lanes) for offset in range(0, size, lanes)]
        for first in range(self.whole, self.padded, size):
            yield [(column, width - column) for column in range(first, min(first + size, self.padded), lanes)]

    def _across_parts(self, size: int) -> Iterator[Positions]:
        """For the blocks that were rotated in several parts, yields the vectors at the same offset in each part."""
        for first, end, block in (0, self.whole, rotation.BLOCK), (self.whole, self.padded, self.padded - self.whole):
            if first < end and block > size:
                for start in loop(first, end, block):
                    for offset in self.frame.interleaved(range(0, size, self.lanes)):
                        yield [(start + (offset + part), self.lanes) for part in range(0, block, size)]


def _hadamard(block: Sequence[Value]) -> list[Value]:
    """The unnormalised Walsh-Hadamard transform of a block: butterflies inside each vector, then between them."""
    vectors = list(block)
    lanes = block[0].lanes
    for step in (1 << bit for bit in range(lanes.bit_length() - 1)):
        signs = const([-1 if lane & step else 1 for lane in range(lanes)], FLOAT32)
        vectors = [fma(x, signs, x.shuffle([lane ^ step for lane in range(lanes)])) for x in vectors]
    return _butterflies(vectors)


def _butterflies(vectors: list[Value]) -> list[Value]:
    """The Hadamard butterflies between vectors, lane by lane.

    They also join the transforms of a block's parts into the block's.
    """
    for step in (1 << bit for bit in range(len(vectors).bit_length() - 1)):
        vectors = [vectors[i ^ step] - x if i & step else x + vectors[i ^ step] for i, x in enumerate(vectors)]
    return vectors
