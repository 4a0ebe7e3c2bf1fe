"""Instruction sets as data. No kernel names a processor: each reads these fields."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from llvmlite import ir

from palmtop.backends.cpu.lang import (
    BFLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Value,
    const,
    fma,
    intrinsic,
    local_array,
    select,
    tree,
)
from palmtop.backends.cpu.lang.builder import call_intrinsic
from palmtop.errors import SettingsError, UnsupportedError
from palmtop.graph import DType


@dataclass(frozen=True)
class Dot:
    """A multiply-accumulate: each 32-bit lane of a sum gains the dot product of that lane of `left` and `right`.

    Activations go on the left. Where they are unsigned, they are stored plus 128.
    """

    left: DType
    right: DType
    total: DType
    emit: Callable[[Value, Value, Value], Value]
    temporaries: int = 0  # registers that `emit` needs beyond its operands

    @property
    def depth(self) -> int:
        """Values in one lane."""
        return 4 // self.right.itemsize

    @property
    def left_offset(self) -> int:
        return 128 if self.left == UINT8 else 0


@dataclass(frozen=True)
class Architecture:
    name: str
    pause: Callable[[], None]  # tells the core that this is a spin loop
    without_denormals: Callable[[], AbstractContextManager[None]]  # and restores the caller's mode afterwards
    streams_on_request: bool = False  # a store fetches its line unless told not to. Arm cores notice by themselves


@dataclass(frozen=True)
class Isa:
    name: str
    architecture: Architecture
    features: frozenset[str]  # in LLVM's names
    lanes: int  # of 32 bits
    registers: int
    dots: Mapping[str, Dot] = field(compare=False)  # by precision; "quantised" is exact for any uint8 and int8
    converts_float16: bool = True
    lookup: Callable[[Value, Value], Value] | None = None  # a vector's lanes, picked by the low bits of another's
    split_exp2: Callable[[Value, Callable[[Value], Value]], Value] | None = None  # 2**x, given it for fractions


def _native(name: str) -> Callable[[Value, Value, Value], Value]:
    return lambda total, left, right: intrinsic(name, total.dtype, total.lanes, total, left, right)


def _widened(total: Value, left: Value, right: Value) -> Value:
    """Bytes multiplied in 16 bits, for processors with no instruction for it."""
    products = left.to(INT16) * right.to(INT16)
    return total + tree(Value.__add__, [products.shuffle(range(k, left.lanes, 4)).to(INT32) for k in range(4)])


def _in_halves(multiply: str) -> Dot:
    """Bytes stored in 16 bits each: x86's only exact product of any uint8 and int8 without VNNI."""
    return Dot(INT16, INT16, INT32, lambda total, *pair: total + intrinsic(multiply, INT32, total.lanes, *pair), 1)


def _vnni(bits: int) -> dict[str, Dot]:
    return dict.fromkeys(("int8", "quantised"), Dot(UINT8, INT8, INT32, _native(f"llvm.x86.avx512.vpdpbusd.{bits}")))


def _in_pairs(multiply: str, widen: str, copy_sign: Callable[[Value, Value], Value]) -> Dot:
    """x86 without VNNI adds pairs of unsigned-by-signed products in 16 bits, and saturates.

    With the left sign moved to the right, both factors are at most 127, and 2 * 127 * 127 fits.
    """

    def emit(total: Value, left: Value, right: Value) -> Value:
        pairs = intrinsic(multiply, INT16, 2 * total.lanes, abs(left), copy_sign(right, left))
        return total + intrinsic(widen, INT32, total.lanes, pairs, const(1, INT16, pairs.lanes))

    return Dot(INT8, INT8, INT32, emit, temporaries=3)


def _avx512_exp2(x: Value, of_fraction: Callable[[Value], Value]) -> Value:
    every_lane, round_down, usual_rounding = const(-1, INT16), const(9, INT32), const(4, INT32)
    fraction = intrinsic(
        "llvm.x86.avx512.mask.reduce.ps.512", FLOAT32, 16, x, round_down, x, every_lane, usual_rounding
    )
    return intrinsic(
        "llvm.x86.avx512.mask.scalef.ps.512", FLOAT32, 16, of_fraction(fraction), x, x, every_lane, usual_rounding
    )


@contextmanager
def _x86_without_denormals() -> Iterator[None]:
    modes = local_array(INT32, 2)
    call_intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), modes.raw)
    modes[1] = modes[0] | 0x8040  # MXCSR: flush to zero, denormals are zero
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), (modes + 1).raw)
    yield
    call_intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), modes.raw)


@contextmanager
def _arm_without_denormals() -> Iterator[None]:
    mode = intrinsic("llvm.aarch64.get.fpcr", INT64, 1)
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), (mode | 1 << 24).raw)  # FPCR: flush to zero
    yield
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), mode.raw)


X86 = Architecture(
    "x86_64",
    lambda: call_intrinsic("llvm.x86.sse2.pause", ir.VoidType()),
    _x86_without_denormals,
    streams_on_request=True,
)
ARM = Architecture(
    "aarch64", lambda: call_intrinsic("llvm.aarch64.hint", ir.VoidType(), const(1, INT32).raw), _arm_without_denormals
)

_FMA = Dot(FLOAT32, FLOAT32, FLOAT32, lambda total, left, right: fma(left, right, total))
_WIDENED = Dot(INT8, INT8, INT32, _widened, temporaries=6)


def _extend(base: Isa, name: str, feature: str, **dots: Dot) -> Isa:
    return replace(base, name=name, features=base.features | {feature}, dots={**base.dots, **dots})


SSE4 = Isa(
    "sse4",
    X86,
    frozenset({"sse4.2"}),
    4,
    16,
    {"fp32": replace(_FMA, temporaries=1), "int8": _WIDENED, "quantised": _in_halves("llvm.x86.sse2.pmadd.wd")},
    converts_float16=False,
)
AVX2 = Isa(
    "avx2",
    X86,
    frozenset({"avx2", "fma", "f16c"}),
    lanes=8,
    registers=16,
    dots={
        "fp32": _FMA,
        "quantised": _in_halves("llvm.x86.avx2.pmadd.wd"),
        "int8": _in_pairs(
            "llvm.x86.avx2.pmadd.ub.sw",
            "llvm.x86.avx2.pmadd.wd",
            lambda x, sign: intrinsic("llvm.x86.avx2.psign.b", INT8, 32, x, sign),
        ),
    },
    lookup=lambda table, places: intrinsic("llvm.x86.avx2.permps", FLOAT32, 8, table, places),
)
AVX2_VNNI = _extend(AVX2, "avx2-vnni", "avxvnni", **_vnni(256))
AVX512 = Isa(
    "avx512",
    X86,
    AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    lanes=16,
    registers=32,
    dots={
        "fp32": _FMA,
        "quantised": _in_halves("llvm.x86.avx512.pmaddw.d.512"),
        "int8": _in_pairs(
            "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512", lambda x, sign: select(sign < 0, -x, x)
        ),
    },
    lookup=lambda table, places: intrinsic("llvm.x86.avx512.permvar.sf.512", FLOAT32, 16, table, places),
    split_exp2=_avx512_exp2,
)
AVX512_VNNI = _extend(AVX512, "avx512-vnni", "avx512vnni", **_vnni(512))
AVX512_BF16 = _extend(
    AVX512_VNNI,
    "avx512-bf16",
    "avx512bf16",
    bf16=Dot(BFLOAT16, BFLOAT16, FLOAT32, _native("llvm.x86.avx512bf16.dpbf16ps.512")),
)
NEON = Isa(
    "neon",
    ARM,
    frozenset({"neon"}),
    4,
    32,
    {"fp32": _FMA, "int8": _WIDENED, "quantised": replace(_WIDENED, left=UINT8)},
)
NEON_DOTPROD = _extend(
    NEON, "neon-dotprod", "dotprod", int8=Dot(INT8, INT8, INT32, _native("llvm.aarch64.neon.sdot.v4i32.v16i8"))
)

ISAS = {isa.name: isa for isa in (SSE4, AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, AVX512_BF16, NEON, NEON_DOTPROD)}
"""Slowest first within each architecture."""


def best_isa(architecture: str, features: Set[str], cap: str = "") -> Isa:
    """The fastest instruction set that the features allow, up to the one named `cap`."""
    names = [name for name, isa in ISAS.items() if isa.architecture.name == architecture]
    if cap and cap not in names:
        raise SettingsError(f"PALMTOP_ISA is {cap!r}. On this processor it can be: {', '.join(names)}.")
    for name in reversed(names[: names.index(cap) + 1] if cap else names):
        if ISAS[name].features <= features:
            return ISAS[name]
    raise UnsupportedError("The cpu backend needs a 64-bit Arm processor, or an x86-64 one with SSE4.2.")
