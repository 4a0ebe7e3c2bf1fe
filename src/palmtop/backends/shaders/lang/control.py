"""Variables, memory, control flow, and a thread's place in its dispatch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from palmtop.backends.shaders.lang.shader import I32, U32, ArrayDeclaration, current
from palmtop.backends.shaders.lang.values import Index, Value, const, define, smaller
from palmtop.graph import Dim, DType, dims


class Var:
    def __init__(self, initial: Value) -> None:
        shader, self.dtype, self.lanes = current(), initial.dtype, initial.lanes
        self._name = shader.define(
            initial.text, shader.language.type(self.dtype, self.lanes), template="var", pure=False
        )

    @property
    def value(self) -> Value:
        return define(self._name, self.dtype, self.lanes, pure=False)

    @value.setter
    def value(self, new: Value) -> None:
        current().write(f"{self._name} = {new.splat(self.lanes)};")


@dataclass(frozen=True)
class Memory:
    """An array of scalars or of vectors."""

    name: str
    dtype: DType
    lanes: int
    mutable: bool

    @staticmethod
    def bound(number: int, dtype: DType, lanes: int = 1, *, atomic: bool = False) -> Memory:
        """The buffer in this place of the dispatch's list."""
        shader = current()
        declared = shader.bindings[number]._replace(type=shader.language.type(dtype, lanes), atomic=atomic)
        shader.bindings[number] = declared
        return Memory(declared.name, dtype, lanes, declared.written)

    def __getitem__(self, index: Index) -> Value:
        return define(f"{self.name}[{index}]", self.dtype, self.lanes, pure=not self.mutable)

    def __setitem__(self, index: Index, value: Value) -> None:
        current().write(f"{self.name}[{index}] = {value.splat(self.lanes)};")

    def exchange(self, index: int, value: Value) -> Value:
        """Atomically, giving the word that was there."""
        return define(current().render("exchange", f"{self.name}[{index}]", value), U32, 1, pure=False)


def shared(dtype: DType, lanes: int, length: int) -> Memory:
    """Memory that a workgroup's threads have in common."""
    shader = current()
    name = f"shared{len(shader.shared)}"
    shader.shared.append(ArrayDeclaration(name, shader.language.type(dtype, lanes), length=length))
    return Memory(name, dtype, lanes, mutable=True)


def barrier() -> None:
    """Every thread of the workgroup must reach it."""
    current().write(current().render("barrier"))


def when(condition: Value) -> AbstractContextManager[None]:
    return current().block(f"if ({condition})")


def return_if(condition: Value) -> None:
    """Not for a kernel with a barrier."""
    current().write(f"if ({condition}) {{ return; }}")


def loop(start: Index, stop: Index, step: int = 1, *, longest: Dim | None = None) -> Iterator[Index]:
    """Use it in a `for`, whose body is written once. `longest` bounds `stop - start`, if `stop` has no known bound."""
    if isinstance(start, int) and isinstance(stop, int) and stop <= start + step:
        yield from range(start, stop, step)
        return
    shader = current()
    if longest is None:
        longest = stop if isinstance(stop, int) else stop.upper_bound
    assert longest is not None
    counter = f"n{len(shader.lines)}"
    earlier_iterations, shader.iterations = shader.iterations, 0
    with shader.block(shader.render("for", counter, start, stop, step)):
        yield Value(counter, I32)
    passes = dims.ceil_div(longest, step) + 1  # lavapipe also counts the one that finds the loop finished
    shader.iterations = earlier_iterations + passes * (1 + shader.iterations)


def size(dim: Dim) -> Index:
    """A number if it is known now. Otherwise the host works it out, so a new length compiles nothing."""
    if isinstance(dim, int):
        return dim
    shader = current()
    place = shader.uniform.setdefault(dim, len(shader.uniform))
    return replace(define(f"sizes[{place // 4}].{'xyzw'[place % 4]}", I32, 1), upper_bound=dim)


def unravel(position: Index, shape: Sequence[Dim]) -> list[Index]:
    """The coordinates of the `position`th element of `shape`."""
    coordinates: list[Index] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] in (0, 1):
            coordinates.append(0)
        elif (isinstance(position, int) and position == 0) or all(dim == 1 for dim in shape[:axis]):
            coordinates.append(position)
        else:
            position = const(position, I32)
            coordinates.append(position % size(shape[axis]))
            position //= size(shape[axis])
    return coordinates[::-1]


def workgroup(threads: int, groups: Dim) -> tuple[Value, Value]:
    """Sets the size of the dispatch. Gives the number of this workgroup, and of this thread within it."""
    shader = current()
    shader.threads, shader.groups = threads, groups
    group, thread = (define(shader.render(template), I32, 1) for template in ("group", "thread"))
    # A long dispatch is folded into rows, and the last may have workgroups to spare. They repeat another's work, as
    # PoCL miscompiles a return before a barrier.
    return smaller(group, size(groups - 1)), thread


def subgroup() -> tuple[Value, Value] | None:
    """The number of this thread's subgroup and how many the workgroup has, if the shader may use them."""
    shader = current()
    if not shader.subgroups:
        return None
    return define(shader.render("subgroup"), I32, 1), define(shader.render("subgroups"), I32, 1)
