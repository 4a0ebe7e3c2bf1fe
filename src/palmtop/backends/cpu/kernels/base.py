"""The base class of CPU kernels, and the `Frame` through which a kernel's code sees the run-time state."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lang import (
    FLOAT32,
    INT64,
    Index,
    Pointer,
    Value,
    deferred_stores,
    emit_once,
    index,
    larger,
    loop,
    select,
    smaller,
    switch,
    unary,
)
from palmtop.backends.layer_table import THREADS
from palmtop.backends.lowering.layout import ALIGNMENT, Layout, collapse
from palmtop.graph import Dim, DType, Shape, dims, ops
from palmtop.size_steps import SCALE_UNIT

T = TypeVar("T")
MIN_ROWS_PER_THREAD = 48
"""A thread with fewer rows would be bound by memory, since it reads every weight and would reuse each too little."""

Scratch: TypeAlias = Mapping[str, tuple[DType, Dim]]
"""The type and length of each array that a task needs for itself."""


def _floor_divide(dividend: Index, divisor: Index) -> Value:
    """Division that rounds down, as Python's does and as symbolic sizes assume. The hardware's rounds toward zero."""
    if isinstance(divisor, int) and divisor > 0:
        if divisor.bit_count() == 1:
            return index(dividend) >> divisor.bit_length() - 1
        return index(dividend) // divisor - select(index(dividend) % divisor < 0, 1, 0)
    sign = smaller(larger(index(divisor), -1), 1)  # a zero divisor gives zero, and must not trap
    dividend, divisor = index(dividend) * sign, larger(divisor * sign, 1)
    return dividend // divisor - select(dividend % divisor < 0, 1, 0)


def _scale(size: Value, factor: int) -> Value:
    return unary("floor", size.to(FLOAT32) * (factor / SCALE_UNIT)).to(INT64)


_SIZE_FUNCTIONS: Mapping[str, Callable[[Any, Any], Value]] = {
    "floordiv": _floor_divide,
    "mod": lambda dividend, divisor: dividend - _floor_divide(dividend, divisor) * divisor,
    "min": smaller,
    "max": larger,
    "scale": _scale,
}


@dataclass(frozen=True)
class Frame:
    """The run-time state of a model, as generated code sees it."""

    isa: Isa
    sizes: Mapping[str, Value]
    scratch: Pointer  # this thread's own `Kernel.scratch_bytes`
    fault: Pointer  # see `abi.FAULT`
    previous_task: Value  # the task of this step that this thread ran last, whose scratch is intact, or -1

    def size(self, dim: Dim) -> Any:
        """The value of a dimension: an int if it is known while generating, and otherwise a generated value."""
        if isinstance(dim, int):
            return dim
        return emit_once((dim, *self.sizes.items()), lambda: dims.evaluate(dim, self.sizes, _SIZE_FUNCTIONS))

    def unravel(self, position: Index, shape: Sequence[Dim]) -> list[Index]:
        """The coordinates of the `position`th element of `shape`."""
        coordinates = []
        for dim in reversed(shape[1:]):
            coordinates.append(index(position) % self.size(dim))
            position = index(position) // self.size(dim)
        return [position, *reversed(coordinates)] if shape else []

    def at(self, pointer: Pointer, layout: Layout, coordinates: Sequence[Index]) -> Pointer:
        """A pointer to the element at these coordinates.

        Those of the trailing axes may be left out, and are then zero.
        """
        pairs = zip(coordinates, layout.strides, strict=False)
        return pointer.cast(layout.dtype) + sum(i * self.size(stride) for i, stride in pairs if stride != 0)

    def cursor(self, pointer: Pointer, layout: Layout, coordinates: Sequence[Index], axis: int) -> "Cursor":
        """A cursor that starts at these coordinates and moves along `axis`."""
        return Cursor(self.at(pointer, layout, coordinates), self.size(layout.strides[axis]))

    def row(self, pointer: Pointer, layout: Layout, number: Index) -> Pointer:
        """A pointer to the start of a row, where rows are numbered through all axes but the last."""
        (leading,) = collapse([layout.select(range(len(layout.shape) - 1))])
        return self.at(pointer, leading, self.unravel(number, leading.shape))

    def window_corner(self, window: ops.Window, pixel: Sequence[Index]) -> list[Value]:
        """The image's row and column under the first tap for this pixel of the result. In the padding they are < 0."""
        return [index(i) * axis.stride - self.size(axis.pad_before) for i, axis in zip(pixel, window, strict=True)]

    def loop_over(self, first: Value, end: Value, shape: Shape) -> Iterator[tuple[Value, list[Index]]]:
        """A loop that yields the flat index and coordinates of each element of `shape` from `first` to `end`.

        It divides only once for each row, instead of unravelling every index.
        """
        length = self.size(shape[-1]) if shape else 1
        for row in loop(first // length, (end + length - 1) // length):
            leading = self.unravel(row, shape[:-1])
            start = row * length
            for position in loop(larger(first, start), smaller(end, start + length)):
                yield position, [*leading, position - start][: len(shape)]

    def interleaved(self, items: Sequence[T], vectors_each: int = 1) -> Iterator[T]:
        """Yields the items in groups whose stores are deferred, so that an in-order core can overlap their work.

        The work on each item must be independent of the others and have no branch. It covers `vectors_each` vectors.
        """
        size = max(self.isa.in_flight // vectors_each, 1)
        for start in range(0, len(items), size):
            with deferred_stores():
                yield from items[start : start + size]

    def unrolled(self, start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
        """Like `loop`, but unrolled and `interleaved` for an in-order core."""
        rest = start
        stride = self.isa.in_flight * step
        if self.isa.in_order:
            rest = start + (stop - start) // stride * stride
            for position in loop(start, rest, stride):
                yield from (position + offset for offset in self.interleaved(range(0, stride, step)))
        yield from loop(rest, stop, step)

    def starts_block(self, task: Value, panel: Index) -> Value:
        """Whether this task must prepare its block of rows in scratch.

        It need not if the same thread has just run the task for the previous panel of the same block, and so has left
        them there.
        """
        return index(panel).equals(0) | ~self.previous_task.equals(task - 1)


@dataclass(frozen=True)
class Cursor:
    """A position in a tensor, with the stride of the axis along which it moves."""

    pointer: Pointer
    stride: Index

    def after(self, elements: Index) -> "Cursor":
        return Cursor(self.pointer + elements * self.stride, self.stride)

    def load(self, lanes: int, count: Index | None) -> Value:
        return self.pointer.load(lanes, count, self.stride)

    def store(self, value: Value, count: Index | None) -> None:
        self.pointer.store(value, count, self.stride)


class Kernel:
    """One step of a model, split into a grid of tasks that may run in any order and on any thread.

    Kernels are frozen dataclasses that hold layouts but no addresses, so equal layers share one function.
    """

    @property
    def grid(self) -> Shape:
        """The shape of the grid of tasks. `emit` is given a task's flat index in it."""
        raise NotImplementedError

    @property
    def scratch(self) -> Scratch:
        """The arrays that a task needs as working memory. Each thread has its own."""
        return {}

    @property
    def scratch_bytes(self) -> Dim:
        return _aligned_bytes(self.scratch.values())

    def scratch_array(self, frame: Frame, name: str) -> Pointer:
        """A pointer to one of the `scratch` arrays."""
        arrays = self.scratch
        before = list(arrays.values())[: list(arrays).index(name)]
        offset: Index = frame.size(_aligned_bytes(before))
        return (frame.scratch + offset).cast(arrays[name][0])

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        """Writes the code of one task. Results come first among the operands."""
        raise NotImplementedError


@dataclass(frozen=True)
class Either(Kernel):
    """Chooses at run time between two kernels with the same operands. `first` runs if `excess` <= 0."""

    excess: Dim
    first: Kernel
    second: Kernel

    @staticmethod
    def of(excess: Dim, first: Kernel, second: Kernel) -> Kernel:
        """Makes the choice now, if the bounds of `excess` decide it."""
        if dims.at_most(excess, 0):
            return first
        return second if dims.at_most(1, excess) else Either(excess, first, second)

    @property
    def grid(self) -> Shape:
        is_second = dims.minimum(dims.maximum(self.excess, 0), 1)
        return ((1 - is_second) * dims.product(self.first.grid) + is_second * dims.product(self.second.grid),)

    @property
    def scratch_bytes(self) -> Dim:
        return dims.maximum(self.first.scratch_bytes, self.second.scratch_bytes)

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        for is_second in switch(select(frame.size(self.excess) > 0, 1, 0), (0, 1)):
            (self.second if is_second else self.first).emit(frame, task, operands)


def row_partitions(rows: Dim) -> Dim:
    """Into how many parts to split the rows, so that each thread keeps its own from layer to layer, in its own cache.

    With few rows there are fewer parts than threads, and the threads split the weights instead.
    """
    return dims.maximum(dims.minimum(rows // MIN_ROWS_PER_THREAD, THREADS), 1)


def split_range(total: Index, parts: Index, part: Index) -> tuple[Value, Value]:
    """Splits `range(total)` into nearly equal `parts`, and returns where one of them starts and stops."""
    return index(part * total) // parts, index((part + 1) * total) // parts


def _aligned_bytes(parts: Iterable[tuple[DType, Dim]]) -> Dim:
    return sum(dims.round_up(dtype.itemsize * length, ALIGNMENT) for dtype, length in parts)
