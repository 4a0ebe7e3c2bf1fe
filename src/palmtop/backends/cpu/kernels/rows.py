"""Work on whole rows: normalise them, and put them in the form that a low-precision product reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from palmtop.backends.cpu import rotation
from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch
from palmtop.backends.cpu.kernels.tile import Tile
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
    """Operands: the `plain` result, the `encoded` result, the source, gain, shift, and the int8 balance.

    With an `epsilon`, rows are normalised first. With a `tile`, they are encoded as its left operand: rounded to
    bf16, or for int8 balanced, rotated, and scaled by their largest value. A normalised int8 row is encoded before
    its gain and shift, which the weights then account for. Unused operands are never read.

    A task takes a group of rows through each stage together, so that one row's latency hides behind the next.
    """

    source: Layout
    group: int
    epsilon: float | None = None
    plain: Layout | None = None
    tile: Tile | None = None
    encoded: Layout | None = None

    @property
    def width(self) -> int:
        return fixed(self.source.shape[-1])

    @property
    def quantises(self) -> bool:
        return self.tile is not None and self.tile.format.rotated

    @property
    def grid(self) -> Shape:
        return (ceil_div(self.source.rows, self.group),)

    @property
    def scratch(self) -> Scratch:
        rotated = self.group * rotation.padded(self.width) if self.quantises else 0
        return dict.fromkeys(("means", "gains", "factors"), (FLOAT32, self.group)) | {"rotated": (FLOAT32, rotated)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        plain, encoded, source = operands[:3]
        gain, shift, balance = (vector.cast(FLOAT32) for vector in operands[3:])
        means, gains, factors, rotated = (self.array(frame, name) for name in self.scratch)
        lanes, padded, first = frame.isa.lanes, rotation.padded(self.width), task * self.group
        height = smaller(frame.size(self.source.rows) - first, self.group)

        def load(i: Value, position: Index, count: int) -> Value:
            return (frame.row(source, self.source, first + i) + position).load(lanes, count).to(FLOAT32)

        def centred(i: Value, position: Index, count: int) -> Value:
            x = load(i, position, count) - means[i]
            return x if count >= lanes else select(iota(lanes) < count, x, 0)

        if self.epsilon is not None:
            for i in loop(0, height):
                means[i] = self._mean(lanes, i, load, Value.__add__)
            for i in loop(0, height):
                gains[i] = 1 / unary(
                    "sqrt", self._mean(lanes, i, centred, lambda total, x: fma(x, x, total)) + self.epsilon
                )

        for i in loop(0, height):
            largest = Var(const(rotation.SMALLEST_RANGE, FLOAT32, lanes).bits(INT32))
            for places in self._blocks(lanes):
                if self.epsilon is None:
                    block = finished = [load(i, *place) for place in places]
                else:
                    block = [centred(i, *place) * gains[i] for place in places]
                    finished = [
                        fma(x, (gain + at).load(lanes, count), (shift + at).load(lanes, count))
                        for x, (at, count) in zip(block, places, strict=True)
                    ]
                for result, layout in (plain, self.plain), (encoded, None if self.quantises else self.encoded):
                    for x, (at, count) in zip(finished, places, strict=True):
                        if layout is not None:  # zeros fill an encoded row to a whole word
                            spare = layout.shape[-1] != self.width
                            (frame.row(result, layout, first + i) + at).store(x, count + spare)
                if self.quantises:
                    block = [x * (balance + at).load(lanes) for x, (at, _) in zip(block, places, strict=True)]
                    block = rotation.emit_hadamard(block)
                    for x, (at, _) in zip(block, places, strict=True):
                        (rotated + i * padded + at).store(x)
                    # Compared as integers, magnitudes keep their order and a NaN is the largest.
                    largest.value = larger(largest.value, tree(larger, [abs(x).bits(INT32) for x in block]))
            if self.quantises:
                assert self.encoded is not None
                scale = fold_lanes(larger, largest.value).bits(FLOAT32) * (1 / rotation.LEVELS)
                (frame.row(encoded, self.encoded, first + i) + padded).cast(FLOAT32).store(scale)
                factors[i] = 1 / scale

        if self.quantises:
            assert self.encoded is not None and self.tile is not None
            for i in loop(0, height):
                row, factor = frame.row(encoded, self.encoded, first + i), factors[i]
                for places in self._blocks(lanes):
                    for at, _ in places:
                        level = fma(
                            (rotated + i * padded + at).load(lanes), factor, ROUNDER + self.tile.dot.left_offset
                        )
                        (row + at).store(level.bits(INT32))

    def _mean(
        self, lanes: int, row: Value, load: Callable[[Value, Index, int], Value], add: Callable[[Value, Value], Value]
    ) -> Value:
        totals = [Var(const(0, FLOAT32, lanes)) for _ in range(4)]
        for places in self._blocks(lanes):
            for number, place in enumerate(places):
                total = totals[number % len(totals)]
                total.value = add(total.value, load(row, *place))
        return fold_lanes(Value.__add__, tree(Value.__add__, [total.value for total in totals])) * (1 / self.width)

    def _blocks(self, lanes: int) -> Iterator[Places]:
        """A loop over the row's whole rotation blocks, then the smaller one that holds the rest."""
        whole = self.width // rotation.BLOCK * rotation.BLOCK
        if whole:
            for start in loop(0, whole, rotation.BLOCK):
                yield [(start + offset, lanes) for offset in range(0, rotation.BLOCK, lanes)]
        if whole < self.width:
            yield [(at, self.width - at) for at in range(whole, rotation.padded(self.width), lanes)]
