"""The description of an instruction set. No kernel names a processor: each reads these fields instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from palmtop.backends.cpu.lang import FLOAT32, UINT8, Dialect, Value, fma, intrinsic
from palmtop.graph import DType

MultiplyAdd: TypeAlias = Callable[[Value, Value, Value], Value]


class PartialSums(NamedTuple):
    """Describes accumulators that are not plain vectors of results, because they have another type or another order.

    They start from zero, and `finish` turns a row of such registers into one or more rows of plain vectors.
    """

    dtype: DType
    finish: Callable[[Sequence[Value]], list[list[Value]]]
    max_steps: int | None = None  # of the K loop, after which they would lose accuracy or overflow


class Widening(NamedTuple):
    """An int8 product for processors with no dot product instruction.

    `multiply` takes half vectors into 16-bit products, and `add_pairs` adds neighbouring products to the 32-bit
    accumulators.
    """

    multiply: Callable[[Value, Value], Value]
    add_pairs: Callable[[Value, Value], Value]
    steps: int  # how many products can always be added in 16 bits without overflow


@dataclass(frozen=True)
class Dot:
    """A multiply-accumulate instruction, from which the micro-kernels are built: `emit(accumulator, left, right)`.

    In the plain kind (FMA, sdot, VNNI), each 32-bit lane of the accumulator gains the dot product of the values in that
    lane of `left` and of `right`. A matrix instruction (smmla, bfmmla) takes `rows` runs of values from each operand,
    and multiplies each run by each.

    Activations are the left operand, and are stored with `left_offset` added. Weights are the right one.
    """

    left: DType
    right: DType
    accumulator: DType
    emit: MultiplyAdd
    temporaries: int = 0  # registers that `emit` needs beyond its operands
    rows: int = 1  # 2 for a matrix instruction
    partial: PartialSums | None = None
    widening: Widening | None = None
    makes_left_signed: bool = False  # uint8 activations are shifted into int8
    plain_form: Dot | None = None  # replaces a matrix instruction where operands cannot be packed for it

    @property
    def values_per_word(self) -> int:
        """How many values along K one 32-bit word holds."""
        return 4 // self.right.itemsize

    @property
    def register_type(self) -> DType:
        """The type of the accumulators' lanes during the K loop."""
        return self.partial.dtype if self.partial else self.accumulator

    @property
    def run(self) -> int:
        """How many consecutive values along K one instruction adds to one accumulator, which XNNPACK calls KR.

        A packed panel keeps so many values of a column side by side.
        """
        return self.rows * self.register_type.itemsize // self.right.itemsize

    @property
    def left_offset(self) -> int:
        if self.makes_left_signed:
            return -128
        return 128 if self.left == UINT8 else 0


@dataclass(frozen=True)
class Architecture:
    """What the instruction sets of one architecture have in common."""

    name: str
    pause: Callable[[], None]  # tells the core that this is a spin loop
    without_denormals: Callable[[], AbstractContextManager[None]]  # flushes them to zero, then restores the old mode
    export_isa: str  # the instruction set for which an export's weights are packed
    # An ordinary store first fetches its line. Arm cores notice a stream of stores by themselves, and x86 ones do not.
    needs_nontemporal_stores: bool = False
    dialect: Dialect = field(default_factory=Dialect)
    options: frozenset[str] = frozenset()  # LLVM features that steer code generation and ask nothing of the processor


@dataclass(frozen=True)
class Isa:
    name: str
    architecture: Architecture
    features: frozenset[str]  # in LLVM's names
    lanes: int  # 32-bit lanes in a vector
    registers: int  # vector registers
    dots: Mapping[str, Dot] = field(compare=False)  # by precision; "quantised" is exact for any uint8 and int8
    converts_float16: bool = True
    # lookup(table, indices) is a variable shuffle: the low bits of each index pick a lane of the table.
    lookup: Callable[[Value, Value], Value] | None = None
    lookup_origin: float | None = None  # if the high bits matter too, the float whose bits are index 0
    # split_exp2(x, exp2_of_fraction) gives 2**x, with instructions that split off x's fraction and scale by its rest.
    split_exp2: Callable[[Value, Callable[[Value], Value]], Value] | None = None
    max_tile_vectors: int = 4  # the most registers in one row of a micro-kernel's tile
    by_element: bool = False  # a multiplication can broadcast one lane of a register, as Arm's fmla by element does
    has_fast_masks: bool = True  # a masked load or store is as quick as a whole one
    in_flight: int = 1  # independent vectors that a loop must interleave to keep an in-order core busy

    @property
    def in_order(self) -> bool:
        return self.in_flight > 1

    @property
    def llvm_features(self) -> frozenset[str]:
        return self.features | self.architecture.options

    def extended(self, name: str, *features: str, **dots: Dot) -> Isa:
        """This instruction set with further features, and with other instructions for the precisions that are named."""
        return replace(self, name=name, features=self.features | {*features}, dots={**self.dots, **dots})


def native(name: str) -> MultiplyAdd:
    """The multiply-accumulate that is one LLVM intrinsic, which takes the accumulator first."""

    def emit(accumulator: Value, left: Value, right: Value) -> Value:
        return intrinsic(name, accumulator.dtype, accumulator.lanes, accumulator, left, right)

    return emit


FMA = Dot(FLOAT32, FLOAT32, FLOAT32, lambda accumulator, left, right: fma(left, right, accumulator))
