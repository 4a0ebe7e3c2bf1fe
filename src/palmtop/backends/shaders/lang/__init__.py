"""A small language for kernels. Running a kernel's Python writes its shader, in WGSL or OpenCL C."""

from palmtop.backends.shaders.lang.control import (  # fmt: skip
    Memory,
    Var,
    barrier,
    loop,
    return_if,
    shared,
    size,
    subgroup,
    unravel,
    when,
    workgroup,
)
from palmtop.backends.shaders.lang.shader import BOOL, F32, I32, U32, Language, Shader, writing
from palmtop.backends.shaders.lang.values import Index, Value, call, const, fma, larger, select, smaller, vector

__all__ = [
    "BOOL",
    "F32",
    "I32",
    "U32",
    "Index",
    "Language",
    "Memory",
    "Shader",
    "Value",
    "Var",
    "barrier",
    "call",
    "const",
    "fma",
    "larger",
    "loop",
    "return_if",
    "select",
    "shared",
    "size",
    "smaller",
    "subgroup",
    "unravel",
    "vector",
    "when",
    "workgroup",
    "writing",
]  # fmt: skip
