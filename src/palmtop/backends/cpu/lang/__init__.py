from palmtop.backends.cpu.lang.builder import (
    BFLOAT16, BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Dialect, builder, dialect, once, speaking,
)  # fmt: skip
from palmtop.backends.cpu.lang.control import (
    Function, Var, call_through, function, leave, local_array, loop, overlapped, switch, table, vectors, when,
    while_,
)  # fmt: skip
from palmtop.backends.cpu.lang.memory import Pointer, order_stores
from palmtop.backends.cpu.lang.values import (
    Index, Value, const, fma, fold_each, fold_lanes, halves, index, interleave, interleaving, intrinsic, iota, join,
    larger, pinned, select, smaller, transpose, tree, unary,
)  # fmt: skip
