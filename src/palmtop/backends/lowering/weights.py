"""The weights section of a compiled model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from palmtop.backends.lowering.buffers import Buffer, Storage
from palmtop.backends.lowering.layout import ALIGNMENT
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import Array, Node


class StoredWeight(NamedTuple):
    buffer: Buffer
    constant: Node | None  # the node that it is made from, which identifies it in other plans of the same graph
    panels: Panels | None  # its packed layout, or None if it is stored unchanged
    make: Callable[[], Sequence[Array]]  # gives its contents, as arrays to be written one after another


@dataclass
class WeightStore:
    """Constants, in the order that the model reads them.

    Each is made only while it is being written out, so compiling holds one layer's weights in memory at a time.
    """

    stored: list[StoredWeight] = field(default_factory=list)
    size: int = 0

    def add(
        self, size: int, make: Callable[[], Sequence[Array]], constant: Node | None = None, panels: Panels | None = None
    ) -> Buffer:
        buffer = Buffer(Storage.WEIGHTS, size, position=self.size)
        self.stored.append(StoredWeight(buffer, constant, panels, make))
        self.size += size + -size % ALIGNMENT
        return buffer

    def write(self, write: Callable[[memoryview], object]) -> None:
        for weight in self.stored:
            written = 0
            for array in weight.make():
                write(array.ravel().view("u1").data)
                written += array.nbytes
            assert written == weight.buffer.size
            write(memoryview(bytes(-written % ALIGNMENT)))
