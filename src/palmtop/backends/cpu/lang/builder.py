"""The current LLVM builder and dialect, and the LLVM type of each NumPy type."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import ml_dtypes
import numpy as np
from llvmlite import ir

from palmtop.graph import BOOL, FLOAT32, INT64, DType

INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
POINTER = ir.PointerType()

__all__ = ["BOOL", "FLOAT32", "INT64"]

T = TypeVar("T")


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self.computed: dict[Hashable, Any] = {}  # results that dominate the current position, oldest first


_current: ContextVar[_Builder] = ContextVar("builder")  # per thread, so two models can compile at once
builder = _current.get


@contextmanager
def writing(block: ir.Block) -> Iterator[None]:
    """Makes `builder()` append instructions to this block."""
    token = _current.set(_Builder(block))
    try:
        yield
    finally:
        _current.reset(token)


def emit_once(key: Hashable, compute: Callable[[], T]) -> T:
    """Emits a pure computation, or reuses the result of an earlier one with the same key.

    This is common subexpression elimination. LLVM would find the repeats too, but compiling them takes it longer.
    """
    computed = builder().computed
    if key not in computed:
        computed[key] = compute()
    return cast(T, computed[key])


@contextmanager
def conditional_scope() -> Iterator[None]:
    """Wraps code that may not run, so that `emit_once` does not reuse its results afterwards."""
    computed = builder().computed
    count = len(computed)
    yield
    while len(computed) > count:
        computed.popitem()


class Dialect(NamedTuple):
    """The choices for which the best LLVM IR differs between architectures."""

    has_nan_keeping_maximum: bool = False  # one instruction gives the larger of two floats, or NaN if either is
    defers_stores: bool = False  # some cores execute in order: see `deferred_stores`
    tune_cpu: str = ""  # the core whose latencies LLVM schedules for. It enables no further instructions
    vector_register: str = "v"  # the constraint that means a vector register in inline assembly
    # A browser compiles the code again. Its compiler rebuilds constants inside loops and folds no address offsets.
    jit_compiled: bool = False
    # An intrinsic on four floats that keeps a NaN in its first operand, with {} in place of "min" or "max".
    min_max_intrinsic: str = ""
    convert_half: Callable[[Any], Any] | None = None  # converts float16 to float32 and back, where no instruction does


_dialect = ContextVar("dialect", default=Dialect())  # noqa: B039  # safe to share, since it is immutable
dialect = _dialect.get


@contextmanager
def using_dialect(chosen: Dialect) -> Iterator[None]:
    token = _dialect.set(chosen)
    try:
        yield
    finally:
        _dialect.reset(token)


class _BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM has this type; llvmlite has no class for it."""

    intrinsic_name = "bf16"

    def _to_string(self) -> str:
        return "bfloat"


_FLOATS = {
    FLOAT16: ir.HalfType(),
    FLOAT32: ir.FloatType(),
    np.dtype(np.float64): ir.DoubleType(),
    BFLOAT16: _BFloatType(),
}


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    """The type of a scalar (one lane) or a vector. Booleans are bits in registers and bytes in memory."""
    element = _FLOATS.get(dtype) or ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def type_suffix(dtype: DType, lanes: int) -> str:
    """The suffix that names a type in an overloaded intrinsic, such as `v4f32`."""
    return (f"v{lanes}" if lanes > 1 else "") + str(llvm_type(dtype).intrinsic_name)


def call_intrinsic(name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
    return builder().call(module.globals[name], arguments)
