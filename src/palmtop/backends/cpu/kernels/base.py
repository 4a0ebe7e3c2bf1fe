"""What a kernel is, and what it can see while it is being written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lang import Index, Pointer, Value, index, larger, select, smaller
from palmtop.backends.cpu.layout import ALIGNMENT, Layout, collapse
from palmtop.graph import Dim, DType, dims

THREADS = dims.symbol("<threads>")
"""Known at run time like any other size, so one compilation serves every thread count."""


def _floor_divide(dividend: Index, divisor: Index) -> Value:
    """A zero divisor comes only from an empty tensor, where the quotient is never used. It must not trap."""
    dividend, divisor = index(dividend), larger(divisor, 1)
    return dividend // divisor - select(dividend % divisor < 0, 1, 0)


@dataclass(frozen=True)
class Frame:
    """The run-time state of a model, as generated code sees it."""

    isa: Isa
    sizes: Mapping[str, Value]
    scratch: Pointer  # this thread's own `Kernel.scratch_bytes`
    fault: Pointer  # see `abi.FAULT`
    previous_task: Value  # of this step, whose scratch is still as it left it, or -1

    def size(self, dim: Dim) -> Any:
        """An int if it is known now, else a generated value."""
        return dims.evaluate(dim, self.sizes, {"floordiv": _floor_divide, "min": smaller, "max": larger})

    def unravel(self, position: Index, shape: Sequence[Dim]) -> list[Index]:
        """The coordinates of the `position`th element of `shape`."""
        coordinates = []
        for dim in reversed(shape[1:]):
            coordinates.append(index(position) % self.size(dim))
            position = index(position) // self.size(dim)
        return [position, *reversed(coordinates)] if shape else []

    def at(self, pointer: Pointer, layout: Layout, coordinates: Sequence[Index]) -> Pointer:
        """The element at these leading coordinates."""
        pairs = zip(coordinates, layout.strides, strict=False)
        return pointer.cast(layout.dtype) + sum(i * self.size(stride) for i, stride in pairs if stride != 0)

    def row(self, pointer: Pointer, layout: Layout, number: Index) -> Pointer:
        """The start of a row, counting through all axes but the last."""
        (leading,) = collapse([layout.select(range(len(layout.shape) - 1))])
        return self.at(pointer, leading, self.unravel(number, leading.shape))

    def carve(self, parts: Sequence[tuple[DType, Dim]]) -> list[Pointer]:
        """Divide the scratch space into arrays of these types and lengths."""
        return [(self.scratch + self.size(_bytes(parts[:i]))).cast(dtype) for i, (dtype, _) in enumerate(parts)]


class Kernel:
    """One step of a model, split into tasks that may run in any order and on any thread.

    Kernels are frozen dataclasses that hold layouts but no addresses, so equal layers share one function.
    """

    @property
    def tasks(self) -> Dim:
        raise NotImplementedError

    @property
    def scratch(self) -> Sequence[tuple[DType, Dim]]:
        """The type and length of each array that a task needs for itself."""
        return ()

    @property
    def scratch_bytes(self) -> Dim:
        return _bytes(self.scratch)

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        """Write the code of one task. Results come first among the operands."""
        raise NotImplementedError


def share(total: Index, parts: Index, part: Index) -> tuple[Value, Value]:
    """Where one of `parts` nearly equal parts of `total` starts and stops."""
    return index(part * total) // parts, index((part + 1) * total) // parts


def _bytes(parts: Sequence[tuple[DType, Dim]]) -> Dim:
    return sum(dims.round_up(dtype.itemsize * length, ALIGNMENT) for dtype, length in parts)
