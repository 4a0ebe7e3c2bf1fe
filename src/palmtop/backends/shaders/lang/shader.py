"""The shader being written, and what a language must say to print one."""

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
    name: str
    scalars: Mapping[DType, str]
    literals: Mapping[DType, str]
    vector: str  # the type of four `{0}`
    templates: Mapping[str, str]  # of each operation and statement, from its operands and the `{type}` of its result
    assemble: Callable[[str, Shader], str]  # the source of a shader, given its name

    def type(self, dtype: DType, lanes: int) -> str:
        return self.scalars[dtype] if lanes == 1 else self.vector.format(self.scalars[dtype])


class ArrayDeclaration(NamedTuple):
    """An array: a buffer that a dispatch binds or, if it has a length, workgroup memory."""

    name: str
    type: str
    written: bool = False
    atomic: bool = False
    length: int = 0


@dataclass
class Shader:
    language: Language
    uniform: dict[Dim, int]  # the place of each run-time size in the one table that all of a plan's shaders read
    subgroups: bool = False  # whether it may use them
    threads: int = 1  # in a workgroup
    groups: Dim = 0
    iterations: Dim = 0  # the most that one thread makes in all the loops written so far
    bindings: list[ArrayDeclaration] = field(default_factory=list)
    shared: list[ArrayDeclaration] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # forms
    known: ChainMap[str, str] = field(default_factory=ChainMap)  # the name of each expression in scope

    def render(self, template: str, *operands: object, type: str = "") -> str:
        self.used.add(template)
        return self.language.templates[template].format(*operands, type=type)

    def write(self, line: str) -> None:
        self.lines.append("  " * len(self.known.maps) + line)

    def define(self, expression: str, type: str, *, template: str = "let", pure: bool = True) -> str:
        """Gives a name to a value. One that depends on nothing that changes is computed once."""
        if pure and expression in self.known:
            return self.known[expression]
        name = f"v{len(self.lines)}"
        self.write(self.render(template, name, expression, type=type))
        if pure:
            self.known[expression] = name
        return name

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.write(opening + " {")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.write("}")


_current: ContextVar[Shader] = ContextVar("shader")
current = _current.get


@contextmanager
def writing(shader: Shader) -> Iterator[Shader]:
    token = _current.set(shader)
    try:
        yield shader
    finally:
        _current.reset(token)
