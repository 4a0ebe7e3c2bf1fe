"""What a kernel is, and how it reads and writes tensors of any type and strides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.shaders.arithmetic import types
from palmtop.backends.shaders.arithmetic.pointwise import compute
from palmtop.backends.shaders.arithmetic.types import Number
from palmtop.backends.shaders.lang import (  # fmt: skip
    F32,
    I32,
    U32,
    Index,
    Memory,
    Value,
    Var,
    barrier,
    call,
    const,
    loop,
    return_if,
    shared,
    size,
    smaller,
    subgroup,
    unravel,
    vector,
    when,
    workgroup,
)
from palmtop.graph import Dim, Shape, dims, ops

THREADS = 64
"""In a workgroup: a whole wave on Adreno, and a few of the narrower ones of Apple and Mali."""


class Kernel:
    """Kernels are frozen dataclasses, so equal layers share one shader."""

    def emit(self, *operands: Any, **unused: Any) -> None:
        """Write the code of one thread, given a `Tensor` for each operand."""
        raise NotImplementedError


@dataclass(frozen=True)
class Tensor:
    """An operand. With four lanes, a coordinate along the last axis counts vectors."""

    binding: int
    layout: Layout
    offset: Dim = 0  # elements
    lanes: int = 1

    @staticmethod
    def of(view: View, binding: int = 0) -> Tensor:
        return Tensor(binding, view.layout, view.offset // view.layout.dtype.itemsize)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def length(self) -> Dim:
        """Of the last axis, in scalars or vectors."""
        return dims.ceil_div(self.shape[-1], self.lanes)

    @property
    def is_aligned(self) -> bool:
        """Whether four elements can be moved by one instruction."""
        return self.layout.dtype.itemsize == 4 and self.lies_in_fours

    @property
    def lies_in_fours(self) -> bool:
        layout = self.layout
        steps = [stride for dim, stride in zip(layout.shape[:-1], layout.strides, strict=False) if dim != 1]
        whole = all(count % 4 == 0 for count in (self.offset, layout.shape[-1], *steps))
        return whole and layout.strides[-1] == 1

    def in_lanes(self, lanes: int) -> Tensor:
        return replace(self, lanes=lanes)

    def at(self, *leading: Index) -> Line:
        """The line along the last axis at these coordinates."""
        unit = 4 if self.lanes == 4 and self.is_aligned else 1
        start: Index = size(self.offset // unit)
        for coordinate, dim, stride in zip(leading, self.shape, self.layout.strides, strict=False):
            if dim != 1 and stride != 0:
                start = coordinate * size(stride // unit) + start
        return Line(self, start)

    def row(self, number: Index) -> Line:
        """A line by its place among all of them."""
        (leading,) = collapse([self.layout.select(range(len(self.shape) - 1))])
        layout = Layout(leading.dtype, (*leading.shape, self.shape[-1]), (*leading.strides, self.layout.strides[-1]))
        return replace(self, layout=layout).at(*unravel(number, leading.shape))

    def element(self, place: Index) -> Number:
        dtype = self.layout.dtype
        if dtype.itemsize == 4:
            return Memory.bound(self.binding, dtype)[place]
        words = Memory.bound(self.binding, U32)
        if dtype.itemsize == 8:
            return types.from_words([words[2 * place], words[2 * place + 1]], dtype)
        byte = const(place, I32) * dtype.itemsize
        bits = words[byte >> 2] >> (byte & 3) * 8
        return types.from_half_bits(bits & 0xFFFF) if dtype.kind == "f" else types.wrapped(bits, dtype)

    def set_element(self, place: Index, value: Number) -> None:
        parts = types.words(value)
        assert self.layout.dtype.itemsize == 4 * len(parts)
        for i, word in enumerate(parts):
            Memory.bound(self.binding, word.dtype)[place * len(parts) + i] = word


@dataclass(frozen=True)
class Line:
    tensor: Tensor
    start: Index

    def moved(self, distance: Index) -> Line:
        return Line(self.tensor, self.start + distance)

    def load(self, index: Index, beyond: float | None = None) -> Any:
        """The lanes of a last vector that lie past the end repeat the last element, or read as `beyond`."""
        x = self.tensor
        stride, length = x.layout.strides[-1], x.shape[-1]
        if x.lanes == 4 and x.is_aligned:
            return Memory.bound(x.binding, x.layout.dtype, 4)[self.start + index]
        if x.lanes == 4 and x.layout.dtype.itemsize == 1 and x.lies_in_fours:
            word = Memory.bound(x.binding, U32)[self.start // 4 + index]
            return types.wrapped(word >> vector([const(8 * lane, U32) for lane in range(4)]), x.layout.dtype)
        if x.lanes == 1:
            return x.element(self.start + index * size(stride) if stride != 0 else self.start)
        lanes = []
        for lane in range(4):
            place, inside = 4 * index + lane, lane == 0 or length % 4 == 0
            element = Line(x.in_lanes(1), self.start).load(place if inside else smaller(place, size(length - 1)))
            if beyond is not None and not inside:
                spare = types.literal(beyond, element.dtype)
                element = types.choose(const(place, I32) < size(length), element, spare)
            lanes.append(types.words(element))
        return types.from_words([vector(parts) for parts in zip(*lanes, strict=True)], x.layout.dtype)

    def store(self, index: Index, value: Number) -> None:
        x = self.tensor
        if x.lanes == 4 and x.is_aligned:
            assert isinstance(value, Value)
            Memory.bound(x.binding, x.layout.dtype, 4)[self.start + index] = value
            return
        for lane in range(x.lanes):
            place = x.lanes * index + lane
            with only_below(place, x.shape[-1], certain=lane == 0 or x.shape[-1] % 4 == 0):
                part = types.from_words([word[lane] for word in types.words(value)], value.dtype)
                x.set_element(self.start + place * size(x.layout.strides[-1]), part)


class Total:
    """A variable that holds a number of any type."""

    def __init__(self, initial: Number, lanes: int = 1) -> None:
        self._dtype, self._words = initial.dtype, [Var(word.splat(lanes)) for word in types.words(initial)]

    @property
    def value(self) -> Number:
        return types.from_words([word.value for word in self._words], self._dtype)

    @value.setter
    def value(self, new: Number) -> None:
        for variable, word in zip(self._words, types.words(new), strict=True):
            variable.value = word


@contextmanager
def only_below(index: Index, limit: Dim, *, certain: bool = False) -> Iterator[None]:
    with nullcontext() if certain else when(const(index, I32) < size(limit)):
        yield


def one_thread_each(shape: Sequence[Dim]) -> list[Index]:
    """Gives a thread to each element of `shape`, and returns this one's coordinates. No barrier may follow."""
    count = dims.product(shape)
    group, thread = workgroup(THREADS, dims.ceil_div(count, THREADS))
    position = group * THREADS + thread
    return_if(position >= size(count))
    return unravel(position, shape)


def threads_for(count: Dim, most: int = THREADS) -> int:
    """The least power of two that covers `count`, up to `most`."""
    return min(1 << max(count - 1, 0).bit_length(), most) if isinstance(count, int) else most


def fold(
    numbers: Sequence[Any], combine: Callable[[Any, Any], Any], thread: Value, parts: int, apart: int = 1
) -> list[Any]:
    """Combines each number over `parts` threads that are `apart` from each other, and gives all of them the result.

    The workgroup has `parts * apart` threads. Eight are combined in a round, since a barrier costs more than a read.
    """
    threads, numbers = parts * apart, list(numbers)
    while apart < threads:
        radix = min(threads // apart, 8)
        arrays = [[shared(word.dtype, word.lanes, threads) for word in types.words(x)] for x in numbers]
        for x, halves in zip(numbers, arrays, strict=True):
            for word, array in zip(types.words(x), halves, strict=True):
                array[thread] = word
        barrier()
        first = thread & ~((radix - 1) * apart)
        for i, (x, halves) in enumerate(zip(numbers, arrays, strict=True)):
            numbers[i], *rest = (
                types.from_words([a[first + j * apart] for a in halves], x.dtype) for j in range(radix)
            )
            for other in rest:
                numbers[i] = combine(numbers[i], other)
        apart *= radix
    return numbers


def workgroup_sum(x: Value, thread: Value, threads: int) -> Value:
    """Of one float from each thread. Subgroups add theirs up with no trip through memory."""
    if threads == 1 or (place := subgroup()) is None:
        return fold([x], Value.__add__, thread, threads)[0]  # type: ignore[no-any-return]
    sums, total = shared(F32, 1, threads), Var(const(0, F32))
    sums[place[0]] = call("subgroup_add", x)
    barrier()
    for number in loop(0, place[1], longest=threads):
        total.value += sums[number]
    return total.value


def store_result(formula: ops.Formula, lines: Sequence[Line], index: Index, value: Number) -> None:
    """A layer's epilogue. The lines are those of its result and of the formula's other inputs."""
    result, *extras = lines
    result.store(index, compute(formula, [value, *(extra.load(index) for extra in extras)]))
