"""The memory that a plan's steps read and write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import Array, Dim, Node


@dataclass(frozen=True, eq=False)
class Buffer:
    """`place` is an offset in the weights, or the number of an input or output. The arena places its own."""

    region: Literal["weights", "input", "output", "arena"]
    size: Dim = 0
    place: int = 0


@dataclass(frozen=True)
class View:
    buffer: Buffer
    layout: Layout
    offset: Dim = 0  # bytes

    def seen_as(self, layout: Layout) -> View:
        return replace(self, layout=layout)

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> View:
        shape, strides = list(self.layout.shape), list(self.layout.strides)
        offset = self.offset + start * strides[axis] * self.layout.dtype.itemsize
        shape[axis], strides[axis] = length, strides[axis] * step
        return View(self.buffer, Layout(self.layout.dtype, tuple(shape), tuple(strides)), offset)


class Stored(NamedTuple):
    buffer: Buffer
    constant: Node | None  # by which another plan of the same graph finds it
    panels: Panels | None  # if it is not stored as it is
    make: Callable[[], Sequence[Array]]


@dataclass
class Weights:
    """Constants in the order that the model reads them. Each is made only when it is written out."""

    stored: list[Stored] = field(default_factory=list)
    size: int = 0

    def add(
        self, size: int, make: Callable[[], Sequence[Array]], constant: Node | None = None, panels: Panels | None = None
    ) -> Buffer:
        buffer = Buffer("weights", size, self.size)
        self.stored.append(Stored(buffer, constant, panels, make))
        self.size += size + -size % ALIGNMENT
        return buffer

    def write(self, write: Callable[[memoryview], object]) -> None:
        for buffer, _, _, make in self.stored:
            written = 0
            for array in make():
                write(array.ravel().view("u1").data)
                written += array.nbytes
            assert written == buffer.size
            write(memoryview(bytes(-written % ALIGNMENT)))
