"""Work that computes nothing, and is done as fast as the hardware can: timing it gives the hardware's limits."""

from dataclasses import dataclass
from typing import TypeAlias

from palmtop.graph.dims import Shape, Sizes
from palmtop.graph.node import FLOAT32, Array, DType, Node, Op, require


@dataclass(frozen=True)
class Arithmetic:
    """Independent multiply-adds in registers, by the instruction that products use in this precision.

    Its amount is in operations, with a multiply-add as two.
    """

    precision: str


@dataclass(frozen=True)
class Traffic:
    """Sweeps round and round `reads` arrays, and writes `writes` others, which together fill `working_set` bytes.

    Its amount is the bytes read plus the bytes written. Lines that a cache fetches only to overwrite do not count.
    """

    reads: int
    writes: int
    working_set: int  # over all threads
    bypass_caches: bool = False  # reads are asked for early and writes go straight to memory, if there is a way


Work: TypeAlias = Arithmetic | Traffic


@dataclass(frozen=True)
class Probe(Op):
    """Its operand holds an amount of each work, and its result how much of each was done.

    A backend rounds amounts up to whole loops, and does none of a work that it has no instruction for. Since amounts
    arrive at run time, one compiled graph serves every work and any device, however fast.
    """

    works: tuple[Work, ...]

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        (amounts,) = inputs
        require((amounts.dtype, amounts.shape) == (FLOAT32, (len(self.works),)), "a probe takes a float for each work")
        return amounts.dtype, amounts.shape

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Array:
        return inputs[0]
