"""64-bit Arm, from the Cortex-A53 up."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np
from llvmlite import ir

from palmtop.backends.cpu.isa.description import FMA, Architecture, Dot, Isa, MultiplyAdd, PartialSums, Widening, native
from palmtop.backends.cpu.lang import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    Dialect,
    Value,
    const,
    halves,
    intrinsic,
    tree_reduce,
)
from palmtop.backends.cpu.lang.builder import call_intrinsic
from palmtop.graph import DType

_NEON = "llvm.aarch64.neon"
_FLUSH_TO_ZERO, _FLUSH_FLOAT16, _ALTERNATIVE_FLOAT16 = 1 << 24, 1 << 19, 1 << 26  # bits of FPCR


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flushes float32 denormals to zero.

    Those of float16 are kept: fp16 products rely on them, and they cost no time.
    """
    mode = intrinsic("llvm.aarch64.get.fpcr", INT64, 1)
    wanted = mode & ~(_FLUSH_FLOAT16 | _ALTERNATIVE_FLOAT16) | _FLUSH_TO_ZERO
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), wanted.raw)
    yield
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), mode.raw)


def _multiply_bytes(left: Value, right: Value) -> Value:
    return intrinsic(f"{_NEON}.smull.v8i16", INT16, 8, left, right)


def _add_pairs(accumulator: Value, products: Value) -> Value:
    return accumulator + intrinsic(f"{_NEON}.saddlp.v4i32.v8i16", INT32, 4, products)


def _widening(steps: int) -> Dot:
    """The int8 product without sdot: smull and smlal over so many `steps`, and then sadalp.

    An accumulator register holds two columns, each as two partial sums that are added together at the end.
    """

    def emit(accumulator: Value, left: Value, right: Value) -> Value:
        products = list(map(_multiply_bytes, halves(left), halves(right)))
        for start in range(0, len(products), steps):
            accumulator = _add_pairs(accumulator, tree_reduce(operator.add, products[start : start + steps]))
        return accumulator

    def finish(sums: Sequence[Value]) -> list[list[Value]]:
        return [[intrinsic(f"{_NEON}.addp.v4i32", INT32, 4, *sums[i : i + 2]) for i in range(0, len(sums), 2)]]

    return Dot(INT8, INT8, INT32, emit, 4, 1, PartialSums(INT32, finish), Widening(_multiply_bytes, _add_pairs, steps))


def _by_element(name: str) -> MultiplyAdd:
    """Passes the left operand last, since it is broadcast and only the last can be one lane of a register."""
    return lambda accumulator, left, right: native(name)(accumulator, right, left)


def _matrix(name: str, operands: DType, accumulator: DType, plain_form: Dot | None = None) -> Dot:
    """A 2x2 matrix instruction.

    An accumulator register holds two columns of one row, and then the same two of the next.
    """

    def finish(sums: Sequence[Value]) -> list[list[Value]]:
        rows = (0, 1, 4, 5), (2, 3, 6, 7)
        return [[sums[i].shuffle(row, sums[i + 1]) for i in range(0, len(sums), 2)] for row in rows]

    return Dot(
        operands,
        operands,
        accumulator,
        native(name),
        rows=2,
        partial=PartialSums(accumulator, finish),
        plain_form=plain_form,
    )


def _widen_float16(sums: Sequence[Value]) -> list[list[Value]]:
    return [[half.to(FLOAT32) for accumulator in sums for half in halves(accumulator)]]


_LOOKUP_ORIGIN = float(np.int32(0x40404040).view(FLOAT32))
"""tbl picks bytes, not lanes. These bits times 0x04040404 are 0x03020100, so if indices count from here, one
multiplication turns each into the indices of its four bytes."""


@lru_cache(maxsize=1)  # a polynomial looks up all its coefficients at the same indices
def _byte_indices(indices: Value) -> Value:
    return (indices * 0x04040404).bits(INT8)


def _lookup(table: Value, indices: Value) -> Value:
    return intrinsic(f"{_NEON}.tbl1.v16i8", INT8, 16, table.bits(INT8), _byte_indices(indices)).bits(table.dtype)


_SDOT = Dot(INT8, INT8, INT32, _by_element(f"{_NEON}.sdot.v4i32.v16i8"))
_SMMLA = _matrix(f"{_NEON}.smmla.v4i32.v16i8", INT8, INT32)
_BFDOT = Dot(BFLOAT16, BFLOAT16, FLOAT32, _by_element(f"{_NEON}.bfdot.v4f32.v8bf16"))
_BFMMLA = _matrix(f"{_NEON}.bfmmla", BFLOAT16, FLOAT32, _BFDOT)
# The error of a sum in half precision grows with its length. At 128 products it is still under 0.3%.
_HALF_FMA = Dot(FLOAT16, FLOAT16, FLOAT32, FMA.emit, partial=PartialSums(FLOAT16, _widen_float16, max_steps=64))

ARM = Architecture(
    "aarch64",
    lambda: call_intrinsic("llvm.aarch64.isb", ir.VoidType(), const(15, INT32).raw),  # `yield` would not pause at all
    _without_denormals,
    export_isa="neon-dotprod",
    dialect=Dialect(has_nan_keeping_maximum=True, defers_stores=True, tune_cpu="cortex-a55", vector_register="w"),
    # Android and Apple reserve x18. On little cores, ldp loads two vectors more slowly than two single loads do.
    options=frozenset({"reserve-x18", "disable-ldp"}),
)
NEON = Isa(
    "neon",
    ARM,
    frozenset({"neon"}),
    lanes=4,
    registers=32,
    # Two products of values up to 127 fit 16 bits. In a layer that came quantised, -128 times -128 fills them.
    dots={"fp32": FMA, "int8": _widening(2), "quantised": replace(_widening(1), makes_left_signed=True)},
    lookup=_lookup,
    lookup_origin=_LOOKUP_ORIGIN,
    by_element=True,
    has_fast_masks=False,
    in_flight=4,
)
NEON_DOTPROD = NEON.extended(
    "neon-dotprod", "dotprod", "fullfp16", int8=_SDOT, quantised=replace(_SDOT, makes_left_signed=True), fp16=_HALF_FMA
)
NEON_I8MM = NEON_DOTPROD.extended(
    "neon-i8mm", "i8mm", "bf16", int8=_SMMLA, quantised=replace(_SMMLA, makes_left_signed=True), bf16=_BFMMLA
)

ISAS = NEON, NEON_DOTPROD, NEON_I8MM
"""Slowest first."""
