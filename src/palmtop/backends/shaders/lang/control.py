"""Variables, memory, control flow, and a thread's position in its dispatch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from palmtop.backends.shaders.lang.shader import I32, U32, ArrayDeclaration, current
from palmtop.backends.shaders.lang.values import Index, Value, const, define, smaller
from palmtop.graph import Dim, DType, dims


class Var:
    """A mutable local."""

    def __init__(self, initial: Value) -> None:
        self.dtype, self.lanes = initial.dtype, initial.lanes
        shader = current()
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
    """An array of scalars or of vectors. Repeated reads of one that is not `mutable` are written only once."""

    name: str
    dtype: DType
    lanes: int
    mutable: bool

    @staticmethod
    def bound(number: int, dtype: DType, lanes: int = 1, *, atomic: bool = False) -> Memory:
        """The dispatch's buffer with this `number`, declared as an array of this type."""
        shader = current()
        declared = shader.bindings[number]._replace(type=shader.language.type(dtype, lanes), atomic=atomic)
        shader.bindings[number] = declared
        return Memory(declared.name, dtype, lanes, declared.written)

    def __getitem__(self, index: Index) -> Value:
        return define(f"{self.name}[{index}]", self.dtype, self.lanes, pure=not self.mutable)

    def __setitem__(self, index: Index, value: Value) -> None:
        current().write(f"{self.name}[{index}] = {value.splat(self.lanes)};")

    def exchange(self, index: int, value: Value) -> Value:
        """Atomically stores `value`, and returns the word that was there."""
        return define(current().render("exchange", f"{self.name}[{index}]", value), U32, 1, pure=False)


def shared(dtype: DType, lanes: int, length: int) -> Memory:
    """Declares an array in workgroup memory, which all the threads of a workgroup share."""
    shader = current()
    name = f"shared{len(shader.shared)}"
    shader.shared.append(ArrayDeclaration(name, shader.language.type(dtype, lanes), length=length))
    return Memory(name, dtype, lanes, mutable=True)


def barrier() -> None:
    """A workgroup barrier. Every thread of the workgroup must reach it."""
    current().write(current().render("barrier"))


def when(condition: Value) -> AbstractContextManager[None]:
    """An `if` in the shader."""
    return current().block(f"if ({condition})")


def return_if(condition: Value) -> None:
    """Ends the thread if the condition holds. A kernel with a barrier must not use it."""
    current().write(f"if ({condition}) {{ return; }}")


def loop(start: Index, stop: Index, step: int = 1, *, longest: Dim | None = None) -> Iterator[Index]:
    """Like `range`, in the shader: the body of the Python `for` is written once.

    The loop adds its worst case to `Shader.iterations`. So if `stop` has no known upper bound, `longest` must give one
    for `stop - start`.
    """
    if isinstance(start, int) and isinstance(stop, int) and stop <= start + step:
        yield from range(start, stop, step)
        return
    shader = current()
    if longest is None:
        longest = stop if isinstance(stop, int) else stop.upper_bound
    assert longest is not None
    counter = f"n{len(shader.lines)}"
    earlier_iterations = shader.iterations
    shader.iterations = 0  # now counts those of the loops nested in this one
    with shader.block(shader.render("for", counter, start, stop, step)):
        yield Value(counter, I32)
    passes = dims.ceil_div(longest, step) + 1  # lavapipe also counts the test that ends the loop
    shader.iterations = earlier_iterations + passes * (1 + shader.iterations)


def size(dim: Dim) -> Index:
    """The value of a dimension: an int if it is known while generating, and otherwise a read from the table of sizes.

    The host fills in that table for each run, so a new input length compiles no new shader.
    """
    if isinstance(dim, int):
        return dim
    shader = current()
    slot = shader.uniform.setdefault(dim, len(shader.uniform))
    return replace(define(f"sizes[{slot // 4}].{'xyzw'[slot % 4]}", I32, 1), upper_bound=dim)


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
    """Sets the threads in a workgroup and the number of workgroups.

    Returns the indices of this workgroup and of this thread in it.
    """
    shader = current()
    shader.threads, shader.groups = threads, groups
    group, thread = (define(shader.render(template), I32, 1) for template in ("group", "thread"))
    # A long dispatch is folded into rows, and the last row may have spare workgroups. They repeat the last one's work
    # instead of returning, because PoCL miscompiles a return before a barrier.
    return smaller(group, size(groups - 1)), thread


def subgroup() -> tuple[Value, Value] | None:
    """The index of this thread's subgroup and their number, or None if the shader may not use subgroups."""
    shader = current()
    if not shader.subgroups:
        return None
    return define(shader.render("subgroup"), I32, 1), define(shader.render("subgroups"), I32, 1)
