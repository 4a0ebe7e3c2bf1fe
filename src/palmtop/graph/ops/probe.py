"""Microbenchmarks as an op. Timing a `Probe` measures the hardware's peak arithmetic rate and memory bandwidth."""

from dataclasses import dataclass
from typing import TypeAlias

from palmtop.graph.dims import Shape, Sizes
from palmtop.graph.node import FLOAT32, Array, DType, Node, Op, require


@dataclass(frozen=True)
class Arithmetic:
    """Independent multiply-adds in registers, using the instruction that matrix products use in this precision.

    Its amount is counted in operations, with a multiply-add as two.
    """

    precision: str


@dataclass(frozen=True)
class Traffic:
    """Repeated sweeps that read `reads` arrays and write `writes` others, which together fill `working_set` bytes.

    Its amount is the bytes read plus the bytes written. Cache lines that are fetched only to be overwritten do not
    count.
    """

    reads: int
    writes: int
    working_set: int  # the total for all threads
    bypass_caches: bool = False  # prefetch the reads and use non-temporal stores, where the hardware has them


Work: TypeAlias = Arithmetic | Traffic


@dataclass(frozen=True)
class Probe(Op):
    """Runs microbenchmarks. The operand says how much of each of `works` to do, and the result how much was done.

    A backend rounds each amount up to whole loop iterations, and skips a work that it has no instruction for. The
    amounts arrive at run time, so one compiled graph serves every work on any device, however fast.
    """

    works: tuple[Work, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (amounts,) = inputs
        require((amounts.dtype, amounts.shape) == (FLOAT32, (len(self.works),)), "a probe takes a float for each work")
        return amounts.dtype, amounts.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return inputs[0]
