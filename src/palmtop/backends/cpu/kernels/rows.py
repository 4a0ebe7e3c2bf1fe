"""Work on whole rows: normalise them, quantise them for an int8 product, or both in one pass."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

from palmtop.backends.cpu import rotation
from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT32,
    Index,
    Pointer,
    Value,
    Var,
    const,
    fma,
    fold_lanes,
    iota,
    larger,
    loop,
    select,
    smaller,
    tree,
    unary,
)
from palmtop.backends.cpu.layout import Layout
from palmtop.backends.cpu.vector_math import ROUNDER
from palmtop.graph import Shape
from palmtop.graph.dims import ceil_div, fixed

Places = list[tuple[Index, int]]
"""The position of each vector in a block of a row, and how many of its lanes are inside the row."""


@dataclass(frozen=True)
class Rows(Kernel):
    """Operands: the `plain` and `quantised` results, the source, gain, shift and balance. Unused ones are not read.

    With an `epsilon`, rows are normalised first. A quantised row is balanced, rotated, scaled by its largest value and
    followed by that scale. It is taken before the gain and shift, which the weights account for instead. The balance is
    a factor for each channel, then an offset for each.
    """

    source: Layout
    group: int  # of rows, which go through each stage together so that one's latency hides behind the next
    epsilon: float | None = None
    plain: Layout | None = None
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

    def __init__(self, kernel: Rows, frame: Frame, first: Value, operands: Sequence[Pointer]) -> None:
        self.kernel, self.frame, self.first, self.lanes = kernel, frame, first, frame.isa.lanes
        self.plain, self.quantised, self.source = operands[:3]
        self.gain, self.shift, self.balance = (vector.cast(FLOAT32) for vector in operands[3:])
        self.means, self.gains, self.factors, self.rotated = (kernel.array(frame, name) for name in kernel.scratch)
        self.padded = rotation.padded(kernel.width)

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
        for places in self._blocks():
            if kernel.epsilon is None:
                block = [self._load(i, *place) for place in places]
            else:
                block = [self._centred(i, *place) * self.gains[i] for place in places]
            if kernel.plain:
                for x, (at, count) in zip(block, places, strict=True):
                    gain, shift = ((vector + at).load(lanes, count) for vector in (self.gain, self.shift))
                    (self._row(self.plain, kernel.plain, i) + at).store(fma(x, gain, shift), count)
            if kernel.quantised:
                balanced = [
                    fma(x, (self.balance + at).load(lanes), (self.balance + self.padded + at).load(lanes))
                    for x, (at, _) in zip(block, places, strict=True)
                ]
                block = rotation.emit_hadamard(balanced)
                for x, (at, _) in zip(block, places, strict=True):
                    (self.rotated + i * self.padded + at).store(x)
                largest.value = larger(largest.value, tree(larger, [abs(x).bits(INT32) for x in block]))
        if kernel.quantised:
            scale = fold_lanes(larger, largest.value).bits(FLOAT32) * (1 / rotation.LEVELS)
            (self._row(self.quantised, kernel.quantised, i) + self.padded).cast(FLOAT32).store(scale)
            self.factors[i] = 1 / scale

    def round_to_levels(self, i: Value, layout: Layout) -> None:
        row, factor = self._row(self.quantised, layout, i), self.factors[i]
        rounder = ROUNDER + self.frame.isa.dots["int8"].left_offset
        for places in self._blocks():
            for at, _ in places:
                x = (self.rotated + i * self.padded + at).load(self.lanes)
                (row + at).store(fma(x, factor, rounder).bits(INT32))  # the low byte

    def _row(self, tensor: Pointer, layout: Layout, i: Value) -> Pointer:
        return self.frame.row(tensor, layout, self.first + i)

    def _load(self, i: Value, at: Index, count: int) -> Value:
        return (self._row(self.source, self.kernel.source, i) + at).load(self.lanes, count).to(FLOAT32)

    def _centred(self, i: Value, at: Index, count: int) -> Value:
        x = self._load(i, at, count) - self.means[i]
        return x if count >= self.lanes else select(iota(self.lanes) < count, x, 0)

    def _average(self, add: Callable[[Value, Index, int], Value]) -> Value:
        totals = [Var(const(0, FLOAT32, self.lanes)) for _ in range(4)]
        for places in self._blocks():
            for total, place in zip(cycle(totals), places):
                total.value = add(total.value, *place)
        return fold_lanes(operator.add, tree(operator.add, [total.value for total in totals])) * (1 / self.kernel.width)

    def _blocks(self) -> Iterator[Places]:
        """A loop over the row's whole rotation blocks, then the smaller one that holds the rest."""
        width, lanes = self.kernel.width, self.lanes
        whole = width // rotation.BLOCK * rotation.BLOCK
        if whole:
            for start in loop(0, whole, rotation.BLOCK):
                yield [(start + offset, lanes) for offset in range(0, rotation.BLOCK, lanes)]
        if whole < width:
            yield [(at, width - at) for at in range(whole, self.padded, lanes)]
