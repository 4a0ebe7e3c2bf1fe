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


def _dot_int16(accumulator: Value, left: Value, right: Value) -> Value:
    return accumulator + intrinsic("llvm.wasm.dot", INT32, 4, left, right)


def _relaxed_dot_int8(accumulator: Value, left: Value, right: Value) -> Value:
    return intrinsic("llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed", INT32, 4, left, right, accumulator)


def _widen_half(half: Value) -> Value:
    """Converts float16 to float32, by moving the fields into place and correcting the exponent's bias."""
    bits = half.bits(INT16).to(INT32)
    fields = (bits & 0x7FFF) << 13
    magnitude = select(fields < 31 << 23, (fields.bits(FLOAT32) * 2.0**112).bits(INT32), fields | _INFINITY)
    return (magnitude | (bits & -(2**31))).bits(FLOAT32)


def _narrow_to_half(x: Value) -> Value:
    """Converts float32 to the nearest float16, ties to even.

    Adding 0.5 rounds a subnormal result, because the last bit of a float32 near 0.5 is worth as much as that of a
    subnormal float16.
    """
    bits = abs(x).bits(INT32)
    subnormal = (abs(x) + 0.5).bits(INT32) & 0x7FF
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    finite = select(abs(x) < 2.0**-14, subnormal, select(abs(x) < 2.0**16, normal, 0x7C00))
    return (select(bits > _INFINITY, 0x7E00, finite) | ((x.bits(INT32) >> 16) & 0x8000)).to(INT16).bits(FLOAT16)


def _convert_half(x: Value) -> Value:
    return _widen_half(x) if x.dtype == FLOAT16 else _narrow_to_half(x)


_INT16_DOT = Dot(INT16, INT16, INT32, _dot_int16, temporaries=1)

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
    dots={"fp32": replace(FMA, temporaries=1), "int8": _INT16_DOT, "quantised": _INT16_DOT},
    max_tile_vectors=2,  # so that all these sets choose the same panel width, and can share weights
    has_fast_masks=False,
)
RELAXED = SIMD128.extended("relaxed-simd", "relaxed-simd", fp32=FMA)
SIGNED_DOT = RELAXED.extended("relaxed-simd-sdot", int8=Dot(INT8, INT8, INT32, _relaxed_dot_int8))
"""The standard defines the relaxed dot product only for seven bits of its second operand, and lets a browser read the
eighth either way. Arm's sdot takes it as the sign, which is exact. The browser runtime tests the instruction before it
chooses this set."""

UNSIGNED_DOT = RELAXED.extended(
    "relaxed-simd-vnni",
    int8=Dot(UINT8, INT8, INT32, lambda accumulator, left, right: _relaxed_dot_int8(accumulator, right, left)),
)
"""x86's VNNI takes the eighth bit as 128, which is exact too. Without VNNI the sums saturate, and the browser runtime
chooses neither of these two sets."""

ISAS = SIMD128, RELAXED, SIGNED_DOT, UNSIGNED_DOT
"""Slowest first."""
