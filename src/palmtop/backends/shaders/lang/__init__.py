"""A small embedded language for GPU kernels. Running a kernel's Python code writes its shader, in WGSL or OpenCL C.

Ordinary Python runs while generating, so a `for` over a `range` is unrolled and an `if` chooses what to write. Their
counterparts in the shader are `for i in loop(...)` and `with when(...)`. A `Value` is a scalar or a vector of four, a
`Var` is a mutable local, and a `Memory` is an array. `cpu.lang` uses the same names for the CPU.
"""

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
