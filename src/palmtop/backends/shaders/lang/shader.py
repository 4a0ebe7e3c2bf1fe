"""The shader that is being written, and the description of a target language."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from palmtop.graph import BOOL, Dim, DType

F32, I32, U32 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.uint32)
__all__ = ["BOOL", "F32", "I32", "U32"]


@dataclass(frozen=True)
class Language:
    """The syntax of a shading language, as format strings."""

    name: str
    scalars: Mapping[DType, str]  # the name of each type
    literals: Mapping[DType, str]  # a literal of each type, from its digits
    vector: str  # the type of a vector of four, from the name of the scalar type
    templates: Mapping[str, str]  # each operation and statement, from its operands and the `{type}` of its result
    assemble: Callable[[str, Shader], str]  # returns the whole source of a shader, given its name

    def type(self, dtype: DType, lanes: int) -> str:
        return self.scalars[dtype] if lanes == 1 else self.vector.format(self.scalars[dtype])


class ArrayDeclaration(NamedTuple):
    """A buffer that the dispatch binds or, if it has a `length`, an array in workgroup memory."""

    name: str
    type: str
    written: bool = False
    atomic: bool = False
    length: int = 0


@dataclass
class Shader:
    """The source lines written so far, and what is needed to declare and dispatch them."""

    language: Language
    uniform: dict[Dim, int]  # the index of each run-time size in the table that all of a plan's shaders share
    subgroups: bool = False  # whether it may use subgroup operations
    threads: int = 1  # in a workgroup
    groups: Dim = 0  # workgroups in the dispatch
    iterations: Dim = 0  # an upper bound on one thread's loop iterations, over all the loops written so far
    bindings: list[ArrayDeclaration] = field(default_factory=list)
    shared: list[ArrayDeclaration] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the names of the templates that were rendered
    known: ChainMap[str, str] = field(default_factory=ChainMap)  # the name of each expression in scope

    def render(self, template: str, *operands: object, type: str = "") -> str:
        """Fills in one of the language's templates."""
        self.used.add(template)
        return self.language.templates[template].format(*operands, type=type)

    def write(self, line: str) -> None:
        self.lines.append("  " * len(self.known.maps) + line)

    def define(self, expression: str, type: str, *, template: str = "let", pure: bool = True) -> str:
        """Assigns an expression to a new name, and returns the name.

        An expression is `pure` if it depends on nothing mutable. It then reuses any name that it already has in scope.
        """
        if pure and expression in self.known:
            return self.known[expression]
        name = f"v{len(self.lines)}"
        self.write(self.render(template, name, expression, type=type))
        if pure:
            self.known[expression] = name
        return name

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        """Writes a block in braces. The names defined inside it go out of scope at its end."""
        self.write(opening + " {")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.write("}")


_current: ContextVar[Shader] = ContextVar("shader")
current = _current.get


@contextmanager
def writing(shader: Shader) -> Iterator[Shader]:
    """Makes this the `current()` shader, to which the language's functions append."""
    token = _current.set(shader)
    try:
        yield shader
    finally:
        _current.reset(token)
