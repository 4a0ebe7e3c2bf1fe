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
"""The usual threads in a workgroup: one whole wave on Adreno, and a few of the narrower waves of Apple and Mali."""


class Kernel:
    """Kernels are frozen dataclasses, so equal layers share one shader."""

    def emit(self, *operands: Any, **unused: Any) -> None:
        """Write the code of one thread, given a `Tensor` for each operand."""
        raise NotImplementedError


@dataclass(frozen=True)
class Tensor:
    """An operand, as a shader sees it. With `lanes` of four, a coordinate along the last axis counts vectors."""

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
        """The length of the last axis, in scalars or in vectors."""
        return dims.ceil_div(self.shape[-1], self.lanes)

    @property
    def is_aligned(self) -> bool:
        """Whether four elements can be moved by one instruction."""
        return self.layout.dtype.itemsize == 4 and self.has_whole_vectors

    @property
    def has_whole_vectors(self) -> bool:
        """Whether the last axis is dense, and every line starts and ends at a multiple of four elements."""
        layout = self.layout
        steps = [stride for dim, stride in zip(layout.shape[:-1], layout.strides, strict=False) if dim != 1]
        whole = all(count % 4 == 0 for count in (self.offset, layout.shape[-1], *steps))
        return whole and layout.strides[-1] == 1

    def in_lanes(self, lanes: int) -> Tensor:
        return replace(self, lanes=lanes)

    def at(self, *leading: Index) -> Line:
        """Return the line along the last axis at these coordinates of the other axes."""
        unit = 4 if self.lanes == 4 and self.is_aligned else 1
        start: Index = size(self.offset // unit)
        for coordinate, dim, stride in zip(leading, self.shape, self.layout.strides, strict=False):
            if dim != 1 and stride != 0:
                start = coordinate * size(stride // unit) + start
        return Line(self, start)

    def row(self, number: Index) -> Line:
        """Return a line by its index, counting through all the leading axes in order."""
        (leading,) = collapse([self.layout.select(range(len(self.shape) - 1))])
        layout = Layout(leading.dtype, (*leading.shape, self.shape[-1]), (*leading.strides, self.layout.strides[-1]))
        return replace(self, layout=layout).at(*unravel(number, leading.shape))

    def element(self, position: Index) -> Number:
        dtype = self.layout.dtype
        if dtype.itemsize == 4:
            return Memory.bound(self.binding, dtype)[position]
        words = Memory.bound(self.binding, U32)
        if dtype.itemsize == 8:
            return types.from_words([words[2 * position], words[2 * position + 1]], dtype)
        byte = const(position, I32) * dtype.itemsize
        bits = words[byte >> 2] >> (byte & 3) * 8
        return types.from_half_bits(bits & 0xFFFF) if dtype.kind == "f" else types.wrapped(bits, dtype)

    def set_element(self, position: Index, value: Number) -> None:
        parts = types.words(value)
        assert self.layout.dtype.itemsize == 4 * len(parts)
        for i, word in enumerate(parts):
            Memory.bound(self.binding, word.dtype)[position * len(parts) + i] = word


@dataclass(frozen=True)
class Line:
    """The elements along a tensor's last axis, at one position of its other axes."""

    tensor: Tensor
    start: Index

    def moved(self, distance: Index) -> Line:
        return Line(self.tensor, self.start + distance)

    def load(self, index: Index, beyond: float | None = None) -> Any:
        """Load a scalar or a vector. Lanes past the line's end repeat its last element, or read as `beyond`."""
        x = self.tensor
        stride, length = x.layout.strides[-1], x.shape[-1]
        if x.lanes == 4 and x.is_aligned:
            return Memory.bound(x.binding, x.layout.dtype, 4)[self.start + index]
        if x.lanes == 4 and x.layout.dtype.itemsize == 1 and x.has_whole_vectors:
            word = Memory.bound(x.binding, U32)[self.start // 4 + index]
            return types.wrapped(word >> vector([const(8 * lane, U32) for lane in range(4)]), x.layout.dtype)
        if x.lanes == 1:
            return x.element(self.start + index * size(stride) if stride != 0 else self.start)
        lanes = []
        for lane in range(4):
            position = 4 * index + lane
            inside = lane == 0 or length % 4 == 0
            element = Line(x.in_lanes(1), self.start).load(position if inside else smaller(position, size(length - 1)))
            if beyond is not None and not inside:
                spare = types.literal(beyond, element.dtype)
                element = types.choose(const(position, I32) < size(length), element, spare)
            lanes.append(types.words(element))
        return types.from_words([vector(parts) for parts in zip(*lanes, strict=True)], x.layout.dtype)

    def store(self, index: Index, value: Number) -> None:
        x = self.tensor
        if x.lanes == 4 and x.is_aligned:
            assert isinstance(value, Value)
            Memory.bound(x.binding, x.layout.dtype, 4)[self.start + index] = value
            return
        for lane in range(x.lanes):
            position = x.lanes * index + lane
            with only_below(position, x.shape[-1], certain=lane == 0 or x.shape[-1] % 4 == 0):
                part = types.from_words([word[lane] for word in types.words(value)], value.dtype)
                x.set_element(self.start + position * size(x.layout.strides[-1]), part)


class NumberVar:
    """A variable that holds a number of any type, including one that takes two words."""

    def __init__(self, initial: Number, lanes: int = 1) -> None:
        self._dtype = initial.dtype
        self._words = [Var(word.splat(lanes)) for word in types.words(initial)]

    @property
    def value(self) -> Number:
        return types.from_words([word.value for word in self._words], self._dtype)

    @value.setter
    def value(self, new: Number) -> None:
        for variable, word in zip(self._words, types.words(new), strict=True):
            variable.value = word


@contextmanager
def only_below(index: Index, limit: Dim, *, certain: bool = False) -> Iterator[None]:
    """Run the body only if `index < limit`. No test is written if that is `certain`."""
    with nullcontext() if certain else when(const(index, I32) < size(limit)):
        yield


def one_thread_each(shape: Sequence[Dim]) -> list[Index]:
    """Start a thread for each element of `shape`, and return this thread's coordinates.

    Spare threads return at once, so no barrier may follow.
    """
    count = dims.product(shape)
    group, thread = workgroup(THREADS, dims.ceil_div(count, THREADS))
    position = group * THREADS + thread
    return_if(position >= size(count))
    return unravel(position, shape)


def threads_for(count: Dim, limit: int = THREADS) -> int:
    """Return the smallest power of two that covers `count`, up to `limit`."""
    return min(1 << max(count - 1, 0).bit_length(), limit) if isinstance(count, int) else limit


def workgroup_reduce(
    numbers: Sequence[Any], combine: Callable[[Any, Any], Any], thread: Value, parts: int, stride: int = 1
) -> list[Any]:
    """Combine each number over `parts` threads that are `stride` apart, and give all of them the result.

    The workgroup has `parts * stride` threads. Eight are combined in a round, since a barrier costs more than a read.
    """
    threads = parts * stride
    numbers = list(numbers)
    while stride < threads:
        radix = min(threads // stride, 8)
        arrays = [[shared(word.dtype, word.lanes, threads) for word in types.words(x)] for x in numbers]
        for x, word_arrays in zip(numbers, arrays, strict=True):
            for word, array in zip(types.words(x), word_arrays, strict=True):
                array[thread] = word
        barrier()
        first = thread & ~((radix - 1) * stride)
        for i, (x, word_arrays) in enumerate(zip(numbers, arrays, strict=True)):
            numbers[i], *rest = (
                types.from_words([a[first + j * stride] for a in word_arrays], x.dtype) for j in range(radix)
            )
            for other in rest:
                numbers[i] = combine(numbers[i], other)
        stride *= radix
    return numbers


def workgroup_sum(x: Value, thread: Value, threads: int) -> Value:
    """Return the sum of one float from each thread. Subgroups add theirs up without going through memory."""
    subgroups = subgroup() if threads > 1 else None
    if subgroups is None:
        return workgroup_reduce([x], Value.__add__, thread, threads)[0]  # type: ignore[no-any-return]
    own_subgroup, subgroup_count = subgroups
    sums = shared(F32, 1, threads)
    total = Var(const(0, F32))
    sums[own_subgroup] = call("subgroup_add", x)
    barrier()
    for number in loop(0, subgroup_count, longest=threads):
        total.value += sums[number]
    return total.value


def store_result(formula: ops.Formula, lines: Sequence[Line], index: Index, value: Number) -> None:
    """Apply a layer's epilogue to `value`, and store it. `lines` are its result's, then its other inputs'."""
    result, *extras = lines
    result.store(index, compute(formula, [value, *(extra.load(index) for extra in extras)]))
