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
_FLUSH_TO_ZERO, _FLUSH_HALVES, _ALTERNATIVE_HALVES = 1 << 24, 1 << 19, 1 << 26  # bits of FPCR


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Small halves are kept: fp16 products count on them, and they cost no time."""
    mode = intrinsic("llvm.aarch64.get.fpcr", INT64, 1)
    wanted = mode & ~(_FLUSH_HALVES | _ALTERNATIVE_HALVES) | _FLUSH_TO_ZERO
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), wanted.raw)
    yield
    call_intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), mode.raw)


def _multiply_bytes(left: Value, right: Value) -> Value:
    return intrinsic(f"{_NEON}.smull.v8i16", INT16, 8, left, right)


def _add_pairs(total: Value, products: Value) -> Value:
    return total + intrinsic(f"{_NEON}.saddlp.v4i32.v8i16", INT32, 4, products)


def _widening(steps: int) -> Dot:
    """smull, smlal and sadalp. A register holds two columns, each as two sums that are added at the end."""

    def emit(total: Value, left: Value, right: Value) -> Value:
        products = list(map(_multiply_bytes, halves(left), halves(right)))
        for start in range(0, len(products), steps):
            total = _add_pairs(total, tree_reduce(operator.add, products[start : start + steps]))
        return total

    def finish(sums: Sequence[Value]) -> list[list[Value]]:
        return [[intrinsic(f"{_NEON}.addp.v4i32", INT32, 4, *sums[i : i + 2]) for i in range(0, len(sums), 2)]]

    return Dot(INT8, INT8, INT32, emit, 4, 1, PartialSums(INT32, finish), Widening(_multiply_bytes, _add_pairs, steps))


def _by_element(name: str) -> MultiplyAdd:
    """Only the last operand can be one lane of a register."""
    return lambda total, left, right: native(name)(total, right, left)


def _matrix(name: str, operands: DType, total: DType, plain_form: Dot | None = None) -> Dot:
    """A register holds two columns of one row, and then of the next."""

    def finish(sums: Sequence[Value]) -> list[list[Value]]:
        rows = (0, 1, 4, 5), (2, 3, 6, 7)
        return [[sums[i].shuffle(row, sums[i + 1]) for i in range(0, len(sums), 2)] for row in rows]

    return Dot(
        operands, operands, total, native(name), rows=2, partial=PartialSums(total, finish), plain_form=plain_form
    )


def _widen_halves(sums: Sequence[Value]) -> list[list[Value]]:
    return [[half.to(FLOAT32) for total in sums for half in halves(total)]]


_LOOKUP_ORIGIN = float(np.int32(0x40404040).view(FLOAT32))
"""Its bits times 0x04040404 are 0x03020100, so one multiplication turns a place into the numbers of its bytes."""


@lru_cache(maxsize=1)  # a polynomial looks up all its coefficients at the same places
def _bytes_of(places: Value) -> Value:
    return (places * 0x04040404).bits(INT8)


def _lookup(table: Value, places: Value) -> Value:
    return intrinsic(f"{_NEON}.tbl1.v16i8", INT8, 16, table.bits(INT8), _bytes_of(places)).bits(table.dtype)


_SDOT = Dot(INT8, INT8, INT32, _by_element(f"{_NEON}.sdot.v4i32.v16i8"))
_SMMLA = _matrix(f"{_NEON}.smmla.v4i32.v16i8", INT8, INT32)
_BFDOT = Dot(BFLOAT16, BFLOAT16, FLOAT32, _by_element(f"{_NEON}.bfdot.v4f32.v8bf16"))
_BFMMLA = _matrix(f"{_NEON}.bfmmla", BFLOAT16, FLOAT32, _BFDOT)
# The error of a sum in half precision grows with its length. At 128 products it is still under 0.3%.
_HALF_FMA = Dot(FLOAT16, FLOAT16, FLOAT32, FMA.emit, partial=PartialSums(FLOAT16, _widen_halves, max_steps=64))

ARM = Architecture(
    "aarch64",
    lambda: call_intrinsic("llvm.aarch64.isb", ir.VoidType(), const(15, INT32).raw),  # `yield` takes no time at all
    _without_denormals,
    export_isa="neon-dotprod",
    dialect=Dialect(has_maximum=True, defers_stores=True, tune_cpu="cortex-a55", vector_register="w"),
    # Android and Apple keep x18 for themselves. On little cores a pair of vectors loads more slowly than two do.
    options=frozenset({"reserve-x18", "disable-ldp"}),
)
NEON = Isa(
    "neon",
    ARM,
    frozenset({"neon"}),
    lanes=4,
    registers=32,
    # Two products of levels up to 127 fit 16 bits. Those of a layer that came quantised can be -128 times -128.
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
