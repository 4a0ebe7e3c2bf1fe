"""What there is to know about an instruction set. No kernel names a processor: each reads these fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from palmtop.backends.cpu.lang import FLOAT32, UINT8, Dialect, Value, fma, intrinsic
from palmtop.graph import DType

MultiplyAdd: TypeAlias = Callable[[Value, Value, Value], Value]


class PartialSums(NamedTuple):
    """Sums that an instruction keeps in a form of its own. They start from zero."""

    dtype: DType
    finish: Callable[[Sequence[Value]], list[list[Value]]]  # from the registers side by side, to rows of plain vectors
    max_steps: int | None = None  # that they can take before they lose accuracy or overflow


class Widening(NamedTuple):
    """With no dot product, half vectors are multiplied into 16 bits, and pairs of those are added to the sums."""

    multiply: Callable[[Value, Value], Value]
    fold: Callable[[Value, Value], Value]
    steps: int  # whose products always fit 16 bits together


@dataclass(frozen=True)
class Dot:
    """A multiply-accumulate. In the plain kind, each 32-bit lane of a sum gains the dot product of that lane of `left`
    and `right`. A matrix instruction takes `rows` runs of values from each side, and multiplies each by each.

    Activations go on the left, and are stored plus `left_offset`.
    """

    left: DType
    right: DType
    accumulator: DType
    emit: MultiplyAdd
    temporaries: int = 0  # registers that `emit` needs beyond its operands
    rows: int = 1
    partial: PartialSums | None = None
    widening: Widening | None = None
    makes_left_signed: bool = False  # unsigned activations are made signed
    plain_form: Dot | None = (
        None  # a plain instruction for the same types, for operands that cannot be laid out in runs
    )

    @property
    def values_per_word(self) -> int:
        """Values in one word of 32 bits."""
        return 4 // self.right.itemsize

    @property
    def register_type(self) -> DType:
        return self.partial.dtype if self.partial else self.accumulator

    @property
    def run(self) -> int:
        """How many of a column's values lie side by side: those that one instruction adds to one sum."""
        return self.rows * self.register_type.itemsize // self.right.itemsize

    @property
    def left_offset(self) -> int:
        return -128 if self.makes_left_signed else 128 if self.left == UINT8 else 0


@dataclass(frozen=True)
class Architecture:
    name: str
    pause: Callable[[], None]  # tells the core that this is a spin loop
    without_denormals: Callable[[], AbstractContextManager[None]]  # and restores the caller's mode afterwards
    export_isa: str  # the instruction set for which an export's weights are laid out
    needs_nontemporal_stores: bool = (
        False  # a store fetches its line unless told not to. Arm cores notice by themselves
    )
    dialect: Dialect = field(default_factory=Dialect)
    options: frozenset[str] = frozenset()  # LLVM features that steer it, and ask nothing of the processor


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
    lookup_origin: float | None = None  # the float from whose bits `lookup` counts, if the high ones matter too
    split_exp2: Callable[[Value, Callable[[Value], Value]], Value] | None = None  # 2**x, given it for fractions
    max_tile_vectors: int = 4  # registers in a row of a tile
    by_element: bool = False  # a multiplication can take one lane of a register for a whole operand
    has_fast_masks: bool = True  # part of a vector is loaded or stored as quickly as a whole one
    in_flight: int = 1  # independent vectors that a loop must work on, because some cores never run ahead

    @property
    def in_order(self) -> bool:
        return self.in_flight > 1

    @property
    def llvm_features(self) -> frozenset[str]:
        return self.features | self.architecture.options

    def extended(self, name: str, *features: str, **dots: Dot) -> Isa:
        return replace(self, name=name, features=self.features | {*features}, dots={**self.dots, **dots})


def native(name: str) -> MultiplyAdd:
    return lambda total, left, right: intrinsic(name, total.dtype, total.lanes, total, left, right)


FMA = Dot(FLOAT32, FLOAT32, FLOAT32, lambda total, left, right: fma(left, right, total))
