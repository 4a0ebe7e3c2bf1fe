"""WebAssembly's 128-bit vectors. The browser compiles them again, for a processor that is not known here."""

from contextlib import nullcontext
from dataclasses import replace

from palmtop.backends.cpu.isa.description import FMA, Architecture, Dot, Isa
from palmtop.backends.cpu.lang import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
    Dialect,
    Value,
    builder,
    intrinsic,
    select,
)

_INFINITY = 0x7F800000


def _in_halves(total: Value, left: Value, right: Value) -> Value:
    return total + intrinsic("llvm.wasm.dot", INT32, 4, left, right)


def _relaxed_bytes(total: Value, left: Value, right: Value) -> Value:
    return intrinsic("llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed", INT32, 4, left, right, total)


def _widen_half(half: Value) -> Value:
    bits = half.bits(INT16).to(INT32)
    fields = (bits & 0x7FFF) << 13
    magnitude = select(fields < 31 << 23, (fields.bits(FLOAT32) * 2.0**112).bits(INT32), fields | _INFINITY)
    return (magnitude | (bits & -(2**31))).bits(FLOAT32)


def _narrow_to_half(x: Value) -> Value:
    """Ties go to even. Beside 0.5, a float's last bit is worth as much as a subnormal half's."""
    bits = abs(x).bits(INT32)
    subnormal = (abs(x) + 0.5).bits(INT32) & 0x7FF
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    finite = select(abs(x) < 2.0**-14, subnormal, select(abs(x) < 2.0**16, normal, 0x7C00))
    return (select(bits > _INFINITY, 0x7E00, finite) | ((x.bits(INT32) >> 16) & 0x8000)).to(INT16).bits(FLOAT16)


def _convert_half(x: Value) -> Value:
    return _widen_half(x) if x.dtype == FLOAT16 else _narrow_to_half(x)


_HALVES = Dot(INT16, INT16, INT32, _in_halves, temporaries=1)

WASM = Architecture(
    "wasm32",
    lambda: builder().fence("seq_cst"),  # there is no pause, and this takes about as long
    nullcontext,  # nothing flushes denormals
    export_isa="relaxed-simd-vnni",
    dialect=Dialect(
        vector_register="r", jit_compiled=True, min_max_intrinsic="llvm.wasm.p{}.v4f32", convert_half=_convert_half
    ),
    options=frozenset({"atomics", "bulk-memory"}),
)
SIMD128 = Isa(
    "simd128",
    WASM,
    frozenset({"simd128"}),
    lanes=4,
    registers=15,  # of x86's sixteen, V8 keeps one
    dots={"fp32": replace(FMA, temporaries=1), "int8": _HALVES, "quantised": _HALVES},
    max_tile_vectors=2,  # at which all these sets choose the same panels
    has_fast_masks=False,
)
RELAXED = SIMD128.extended("relaxed-simd", "relaxed-simd", fp32=FMA)
SIGNED_DOT = RELAXED.extended("relaxed-simd-sdot", int8=Dot(INT8, INT8, INT32, _relaxed_bytes))
"""The standard defines the relaxed dot product for seven bits of its second operand, and lets an engine read the eighth
either way. Arm's sdot takes it as a sign, which is exact. The host tries the instruction before it takes this set."""

UNSIGNED_DOT = RELAXED.extended(
    "relaxed-simd-vnni", int8=Dot(UINT8, INT8, INT32, lambda total, left, right: _relaxed_bytes(total, right, left))
)
"""x86's VNNI takes it as 128, which is exact too. Without VNNI the sums saturate, and neither set is taken."""

ISAS = SIMD128, RELAXED, SIGNED_DOT, UNSIGNED_DOT
"""Slowest first."""
