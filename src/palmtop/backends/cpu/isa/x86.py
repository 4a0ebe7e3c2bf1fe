"""x86-64, from SSE4.2 up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from llvmlite import ir

from palmtop.backends.cpu.isa.description import FMA, Architecture, Dot, Isa, native
from palmtop.backends.cpu.lang import (
    BFLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
    Value,
    const,
    intrinsic,
    local_array,
    select,
    tree_reduce,
)
from palmtop.backends.cpu.lang.builder import call_intrinsic


def _widened_dot(accumulator: Value, left: Value, right: Value) -> Value:
    """An int8 dot product from plain 16-bit multiplications, for processors with no instruction for it."""
    products = left.to(INT16) * right.to(INT16)
    return accumulator + tree_reduce(
        Value.__add__, [products.shuffle(range(k, left.lanes, 4)).to(INT32) for k in range(4)]
    )


def _int16_dot(pmaddwd: str) -> Dot:
    """Multiplies bytes that are stored in 16 bits each: without VNNI, the only exact product of any uint8 and int8."""

    def emit(accumulator: Value, left: Value, right: Value) -> Value:
        return accumulator + intrinsic(pmaddwd, INT32, accumulator.lanes, left, right)

    return Dot(INT16, INT16, INT32, emit, temporaries=1)


def _vnni(bits: int) -> dict[str, Dot]:
    return dict.fromkeys(("int8", "quantised"), Dot(UINT8, INT8, INT32, native(f"llvm.x86.avx512.vpdpbusd.{bits}")))


def _pmaddubsw_dot(pmaddubsw: str, pmaddwd: str, copy_sign: Callable[[Value, Value], Value]) -> Dot:
    """The int8 dot product without VNNI. pmaddubsw adds pairs of unsigned-by-signed products in 16 bits, and saturates.

    The left operand's sign is first moved to the right one. Both magnitudes are then at most 127, and 2 * 127 * 127
    fits.
    """

    def emit(accumulator: Value, left: Value, right: Value) -> Value:
        pairs = intrinsic(pmaddubsw, INT16, 2 * accumulator.lanes, abs(left), copy_sign(right, left))
        return accumulator + intrinsic(pmaddwd, INT32, accumulator.lanes, pairs, const(1, INT16, pairs.lanes))

    return Dot(INT8, INT8, INT32, emit, temporaries=3)


def _avx512_exp2(x: Value, of_fraction: Callable[[Value], Value]) -> Value:
    """2**x: vreduceps takes the fraction of x, and vscalefps multiplies by two to the power of the rest."""
    every_lane, round_down, usual_rounding = const(-1, INT16), const(9, INT32), const(4, INT32)
    fraction = intrinsic(
        "llvm.x86.avx512.mask.reduce.ps.512", FLOAT32, 16, x, round_down, x, every_lane, usual_rounding
    )
    return intrinsic(
        "llvm.x86.avx512.mask.scalef.ps.512", FLOAT32, 16, of_fraction(fraction), x, x, every_lane, usual_rounding
    )


@contextmanager
def _without_denormals() -> Iterator[None]:
    modes = local_array(INT32, 2)
    call_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), modes.raw)
    modes[1] = modes[0] | 0x8040  # MXCSR: flush to zero, denormals are zero
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), (modes + 1).raw)
    yield
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), modes.raw)


X86 = Architecture(
    "x86_64",
    lambda: call_intrinsic("llvm.x86.sse2.pause", ir.VoidType()),
    _without_denormals,
    export_isa="avx512-bf16",
    needs_nontemporal_stores=True,
)
_WIDENED = Dot(INT8, INT8, INT32, _widened_dot, temporaries=6)

SSE4 = Isa(
    "sse4",
    X86,
    frozenset({"sse4.2"}),
    lanes=4,
    registers=16,
    dots={"fp32": replace(FMA, temporaries=1), "int8": _WIDENED, "quantised": _int16_dot("llvm.x86.sse2.pmadd.wd")},
    converts_float16=False,
)
AVX2 = Isa(
    "avx2",
    X86,
    frozenset({"avx2", "fma", "f16c"}),
    lanes=8,
    registers=16,
    dots={
        "fp32": FMA,
        "quantised": _int16_dot("llvm.x86.avx2.pmadd.wd"),
        "int8": _pmaddubsw_dot(
            "llvm.x86.avx2.pmadd.ub.sw",
            "llvm.x86.avx2.pmadd.wd",
            lambda x, sign: intrinsic("llvm.x86.avx2.psign.b", INT8, 32, x, sign),
        ),
    },
    lookup=lambda table, indices: intrinsic("llvm.x86.avx2.permps", FLOAT32, 8, table, indices),
)
AVX2_VNNI = AVX2.extended("avx2-vnni", "avxvnni", **_vnni(256))
AVX512 = Isa(
    "avx512",
    X86,
    AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    lanes=16,
    registers=32,
    dots={
        "fp32": FMA,
        "quantised": _int16_dot("llvm.x86.avx512.pmaddw.d.512"),
        "int8": _pmaddubsw_dot(
            "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512", lambda x, sign: select(sign < 0, -x, x)
        ),
    },
    lookup=lambda table, indices: intrinsic("llvm.x86.avx512.permvar.sf.512", FLOAT32, 16, table, indices),
    split_exp2=_avx512_exp2,
    max_tile_vectors=5,
)
AVX512_VNNI = AVX512.extended("avx512-vnni", "avx512vnni", **_vnni(512))
AVX512_BF16 = AVX512_VNNI.extended(
    "avx512-bf16",
    "avx512bf16",
    bf16=Dot(BFLOAT16, BFLOAT16, FLOAT32, native("llvm.x86.avx512bf16.dpbf16ps.512")),
)

ISAS = SSE4, AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, AVX512_BF16
"""Slowest first."""
