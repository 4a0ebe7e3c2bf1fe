"""WebAssembly's 128-bit vectors. The browser compiles them again, for a processor that is not known here."""

from contextlib import nullcontext

from palmtop.backends.cpu.isa.description import FMA, Architecture, Dot, Isa
from palmtop.backends.cpu.lang import INT8, INT16, INT32, Dialect, Value, builder, intrinsic


def _in_halves(total: Value, left: Value, right: Value) -> Value:
    return total + intrinsic("llvm.wasm.dot", INT32, 4, left, right)


def _relaxed_bytes(total: Value, left: Value, right: Value) -> Value:
    return intrinsic("llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed", INT32, 4, left, right, total)


_HALVES = Dot(INT16, INT16, INT32, _in_halves, temporaries=1)

WASM = Architecture(
    "wasm32",
    lambda: builder().fence("seq_cst"),  # there is no pause, and this takes about as long
    nullcontext,  # nothing flushes denormals
    ships="simd128",
    dialect=Dialect(vector_register="r", recompiled=True),
    options=frozenset({"atomics", "bulk-memory"}),
)
SIMD128 = Isa(
    "simd128",
    WASM,
    frozenset({"simd128"}),
    lanes=4,
    registers=13,  # of x86's sixteen, V8 keeps one and needs two more to copy sums through
    dots={"fp32": FMA, "int8": _HALVES, "quantised": _HALVES},
    converts_float16=False,
    masks=False,
)
RELAXED = SIMD128.extended("relaxed-simd", "relaxed-simd")
SIGNED_DOT = RELAXED.extended("relaxed-simd-sdot", int8=Dot(INT8, INT8, INT32, _relaxed_bytes))
"""The standard defines the relaxed dot product for seven bits of its second operand, and lets an engine read the eighth
either way. Arm's sdot takes it as a sign, which is exact. The host tries the instruction before it takes this set."""

ISAS = SIMD128, RELAXED, SIGNED_DOT
"""Slowest first."""
