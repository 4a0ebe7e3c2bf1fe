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

from palmtop.backends.cpu.codegen.vector_math import ROUNDER
from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch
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

PART = 8
"""Vectors of a block that are rotated together, where a whole block is too many."""

Places = list[tuple[Index, int]]
"""The position of each vector in a block of a row, and how many of its lanes are inside the row."""


@dataclass(frozen=True)
class NormQuantise(Kernel):
    """Operands: the `normalised` result, the `quantised` result, the source, gamma, beta, and the smoothing scales.

    An operand that is not needed is never read. Rows are normalised if there is an `epsilon`. A quantised row is
    followed in memory by its float32 scale. It is taken before gamma and beta, which are folded into the next layer's
    weights instead. The smoothing operand holds a scale for each channel, and then an offset for each.
    """

    source: Layout
    group: int  # of rows, which go through each stage together so that one's latency hides behind the next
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
        return dict.fromkeys(("means", "gains", "factors"), (FLOAT32, self.group)) | {"rotated": (FLOAT32, rotated)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        first = task * self.group
        group, height = _Group(self, frame, first, operands), smaller(frame.size(self.source.rows) - first, self.group)
        if self.epsilon is not None:
            for i in loop(0, height):
                group.find_mean(i)
            for i in loop(0, height):
                group.find_gain(i, self.epsilon)
        for i in loop(0, height):
            group.normalise_and_rotate(i)
        if self.quantised:
            for i in loop(0, height):
                group.round_to_levels(i, self.quantised)


class _Group:
    """The stages, each for row `i` of a task's group."""

    def __init__(self, kernel: NormQuantise, frame: Frame, first: Value, operands: Sequence[Pointer]) -> None:
        self.kernel, self.frame, self.first, self.lanes = kernel, frame, first, frame.isa.lanes
        self.normalised, self.quantised, self.source = operands[:3]
        self.gain, self.shift, self.balance = (vector.cast(FLOAT32) for vector in operands[3:])
        self.means, self.gains, self.factors, self.rotated = (
            kernel.scratch_array(frame, name) for name in kernel.scratch
        )
        self.unrolled = PART * self.lanes if dialect().jit_compiled else rotation.BLOCK  # code that is downloaded
        self.loaded: dict[object, Value] = {}
        self.held: dict[Pointer, Value] = {}  # for the whole of a row
        self.whole, self.padded = kernel.width // rotation.BLOCK * rotation.BLOCK, rotation.padded(kernel.width)

    def find_mean(self, i: Value) -> None:
        self.means[i] = self._average(lambda total, at, count: total + self._load(i, at, count))

    def find_gain(self, i: Value, epsilon: float) -> None:
        def add_square(total: Value, at: Index, count: int) -> Value:
            x = self._centred(i, at, count)
            return fma(x, x, total)

        self.gains[i] = 1 / unary("sqrt", self._average(add_square) + epsilon)

    def normalise_and_rotate(self, i: Value) -> None:
        kernel, lanes = self.kernel, self.lanes
        # Compared as integers, magnitudes keep their order and a NaN is the largest.
        largest = Var(const(rotation.SMALLEST_RANGE, FLOAT32, lanes).bits(INT32))

        def keep(places: Places, block: Sequence[Value], is_final: bool) -> None:
            for x, (at, _) in zip(block, places, strict=True):
                self._rotated(i, at).store(x)
            if is_final:
                largest.value = larger(largest.value, tree_reduce(larger, [abs(x).bits(INT32) for x in block]))

        # A whole block in narrow vectors would leave no registers to hide their latency, so it is rotated in two goes.
        size = PART * lanes if self.frame.isa.in_order else self.unrolled
        if self.frame.isa.in_order and kernel.epsilon is not None:
            self.held = {figures: figures[i].splat(lanes) for figures in (self.means, self.gains)}
        for places in self._blocks(size):
            with deferred_stores():
                block = self._normalised(i, places)
                if kernel.quantised:
                    length = self.padded - self.whole if isinstance(places[0][0], int) else rotation.BLOCK
                    keep(places, _hadamard(self._balanced(block, places)), length <= size)
        for across in self._across_parts(size) if kernel.quantised else ():
            keep(across, _butterflies([self._rotated(i, at).load(lanes) for at, _ in across]), True)
        if kernel.quantised:
            scale = reduce_lanes(larger, largest.value).bits(FLOAT32) * (1 / rotation.LEVELS)
            (self._row(self.quantised, kernel.quantised, i) + self.padded).cast(FLOAT32).store(scale)
            self.factors[i] = 1 / scale

    def round_to_levels(self, i: Value, layout: Layout) -> None:
        row, factor = self._row(self.quantised, layout, i), self.factors[i]
        rounder, together = ROUNDER + self.frame.isa.dots["int8"].left_offset, self.frame.isa.in_flight
        together = 4 if dialect().jit_compiled else together  # a whole vector of bytes needs no general shuffle
        for places in self._blocks(self.unrolled):
            for start in self.frame.interleaved(range(0, len(places), together)):
                rotated = [self._rotated(i, at).load(self.lanes) for at, _ in places[start : start + together]]
                levels = concat([fma(x, factor, rounder) for x in rotated])
                (row + places[start][0]).store(levels.bits(INT32))  # the low byte

    def _rotated(self, i: Value, at: Index) -> Pointer:
        return self.rotated + i * self.padded + at

    def _normalised(self, i: Value, places: Places) -> list[Value]:
        """Also writes the plain result."""
        if self.kernel.epsilon is None:
            block = [self._load(i, *place) for place in places]
        else:
            block = [self._centred(i, *place) * self._of_row(self.gains, i) for place in places]
        if self.kernel.normalised:
            for x, (at, count) in zip(block, places, strict=True):
                gain, shift = ((vector + at).load(self.lanes, count) for vector in (self.gain, self.shift))
                (self._row(self.normalised, self.kernel.normalised, i) + at).store(fma(x, gain, shift), count)
        return block

    def _balanced(self, block: Sequence[Value], places: Places) -> list[Value]:
        return [
            fma(x, (self.balance + at).load(self.lanes), (self.balance + self.padded + at).load(self.lanes))
            for x, (at, _) in zip(block, places, strict=True)
        ]

    def _of_row(self, figures: Pointer, i: Value) -> Value:
        """Loaded once in a block of code, since LLVM cannot tell that the stores between leave it alone."""
        if figures in self.held:
            return self.held[figures]
        key = figures, builder().block
        if key not in self.loaded:
            self.loaded[key] = figures[i]
        return self.loaded[key]

    def _row(self, tensor: Pointer, layout: Layout, i: Value) -> Pointer:
        return self.frame.row(tensor, layout, self.first + i)

    def _load(self, i: Value, at: Index, count: int) -> Value:
        return (self._row(self.source, self.kernel.source, i) + at).load(self.lanes, count).to(FLOAT32)

    def _centred(self, i: Value, at: Index, count: int) -> Value:
        x = self._load(i, at, count) - self._of_row(self.means, i)
        return x if count >= self.lanes else select(iota(self.lanes) < count, x, 0)

    def _average(self, add: Callable[[Value, Index, int], Value]) -> Value:
        totals = [Var(const(0, FLOAT32, self.lanes)) for _ in range(max(4, 2 * self.frame.isa.in_flight))]
        for places in self._blocks(self.unrolled):
            for total, place in zip(cycle(totals), places):
                total.value = add(total.value, *place)
        return reduce_lanes(operator.add, tree_reduce(operator.add, [total.value for total in totals])) * (
            1 / self.kernel.width
        )

    def _blocks(self, size: int) -> Iterator[Places]:
        """A loop over the row's whole rotation blocks, then the smaller one that holds the rest, in parts of `size`."""
        width, lanes = self.kernel.width, self.lanes
        if self.whole:
            for start in loop(0, self.whole, size):
                yield [(start + offset, lanes) for offset in range(0, size, lanes)]
        for first in range(self.whole, self.padded, size):
            yield [(at, width - at) for at in range(first, min(first + size, self.padded), lanes)]

    def _across_parts(self, size: int) -> Iterator[Places]:
        """The vectors at one place in each part of a block, for the blocks that have several parts."""
        for first, end, block in (0, self.whole, rotation.BLOCK), (self.whole, self.padded, self.padded - self.whole):
            if first < end and block > size:
                for start in loop(first, end, block):
                    for offset in self.frame.interleaved(range(0, size, self.lanes)):
                        yield [(start + (offset + part), self.lanes) for part in range(0, block, size)]


def _hadamard(block: Sequence[Value]) -> list[Value]:
    """The unnormalised transform of a block: butterflies inside each vector, then between vectors."""
    vectors, lanes = list(block), block[0].lanes
    for step in (1 << bit for bit in range(lanes.bit_length() - 1)):
        signs = const([-1 if lane & step else 1 for lane in range(lanes)], FLOAT32)
        vectors = [fma(x, signs, x.shuffle([lane ^ step for lane in range(lanes)])) for x in vectors]
    return _butterflies(vectors)


def _butterflies(vectors: list[Value]) -> list[Value]:
    """Between vectors, lane by lane. It also joins the transforms of a block's equal parts into the block's."""
    for step in (1 << bit for bit in range(len(vectors).bit_length() - 1)):
        vectors = [vectors[i ^ step] - x if i & step else x + vectors[i ^ step] for i, x in enumerate(vectors)]
    return vectors
