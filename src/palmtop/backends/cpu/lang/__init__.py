"""A small embedded language for CPU kernels. Running a kernel's Python code writes its LLVM IR.

Ordinary Python runs while generating, so a `for` over a `range` is unrolled and an `if` chooses what to write. Their
counterparts in the generated code are `for i in loop(...)` and `with when(...)`. A `Value` is a scalar or a vector in a
register, a `Var` is a mutable local, and a `Pointer` loads and stores. `shaders.lang` uses the same names for the GPU.
"""

from palmtop.backends.cpu.lang.builder import (
    BFLOAT16, BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Dialect, builder, dialect, emit_once,
    using_dialect,
)  # fmt: skip
from palmtop.backends.cpu.lang.control import (
    Function, Var, both_ways, call_indirect, deferred_stores, function, local_array, loop, return_, switch, table_loop,
    vector_loop, when, while_,
)  # fmt: skip
from palmtop.backends.cpu.lang.memory import Pointer, release_fence
from palmtop.backends.cpu.lang.values import (
    Index, Value, concat, const, fma, halves, index, interleave, interleaving, intrinsic, iota, larger, pinned,
    reduce_each, reduce_lanes, select, smaller, transpose, tree_reduce, unary,
)  # fmt: skip
