"""The kernel for `ops.Probe`, which measures an adapter's peak arithmetic and bandwidth. Each work is a dispatch."""

from dataclasses import dataclass
from functools import reduce

from palmtop.backends.shaders.kernels.base import THREADS, Kernel, Tensor
from palmtop.backends.shaders.lang import (  # fmt: skip
    F32,
    I32,
    U32,
    Value,
    Var,
    call,
    const,
    fma,
    larger,
    loop,
    return_if,
    smaller,
    when,
    workgroup,
)
from palmtop.graph import ops
from palmtop.graph.dims import fixed

GROUPS = 1024
MAX_ROUNDS = 60_000  # within `target.MAX_SAFE_ITERATIONS`
CHAINS = 32
"""The independent sums in a thread."""
CHAIN_LENGTH = 8
"""The multiply-adds of each sum in a round."""
READS = 16
"""The vectors that a thread reads from each array in a round."""


@dataclass(frozen=True)
class Probe(Kernel):
    """Does one work in whole rounds, or nothing if `work` is None because the adapter cannot do it.

    The operands are the amounts that were done, the memory to sweep, and the amounts that were asked for.
    """

    work: ops.Work | None
    number: int

    def emit(self, done: Tensor, memory: Tensor, amounts: Tensor) -> None:
        work = self.work
        group, thread = workgroup(THREADS, GROUPS if work else 1)
        per_round = GROUPS * THREADS * self._amount_per_thread
        wanted = -call("floor", -amounts.at().load(self.number) / max(per_round, 1))
        rounds = smaller(wanted, MAX_ROUNDS).to(I32)
        with when((group | thread).equals(0)):
            done.at().store(self.number, rounds.to(F32) * per_round)
        return_if(rounds.equals(0))
        if isinstance(work, ops.Traffic):
            _sweep(work, memory.in_lanes(4), group, thread, rounds)
        elif work:
            result = _multiply(work.precision == "int8", thread + rounds, rounds)
            with when(result.equals(-1)):  # never, but the compiler cannot know
                memory.at().store(0, result)

    @property
    def _amount_per_thread(self) -> int:
        if isinstance(self.work, ops.Traffic):
            return 16 * READS * (self.work.reads + self.work.writes)
        return CHAINS * CHAIN_LENGTH * (8 if self.work.precision == "int8" else 2) if self.work else 0


def _multiply(dots: bool, seed: Value, rounds: Value) -> Value:
    factor = 1 / (seed.to(F32) + 2)
    sums = [Var(seed + i) for i in range(CHAINS)] if dots else [Var((factor + i).splat(4)) for i in range(CHAINS // 4)]
    for _ in loop(0, rounds, longest=MAX_ROUNDS):
        for total in sums * CHAIN_LENGTH:
            x = total.value
            total.value = (
                call("dot_bytes", x.bits(U32), seed.bits(U32), x, dtype=I32) if dots else fma(x, factor, factor)
            )
    return reduce(larger, (total.value[lane] for total in sums for lane in range(total.lanes))).to(F32)


def _sweep(work: ops.Traffic, memory: Tensor, group: Value, thread: Value, rounds: Value) -> None:
    chunks = fixed(memory.length) // (work.reads + work.writes) // (THREADS * READS)
    line = memory.at()
    array_length = chunks * THREADS * READS
    for number in loop(0, rounds, longest=MAX_ROUNDS):
        offsets = [(group * rounds + number) % chunks * (THREADS * READS) + thread + i * THREADS for i in range(READS)]
        values = [
            reduce(larger, (line.load(offset + array * array_length) for array in range(work.reads)))
            for offset in offsets
        ]
        for offset, value in zip(offsets, values, strict=True):
            for array in range(work.reads, work.reads + work.writes):
                line.store(offset + array * array_length, value)
        if not work.writes:
            total = reduce(Value.__add__, values)
            with when(call("dot", total, 1.0, lanes=1).equals(0)):  # unwritten pages may all map to one, so write them
                for offset in offsets:
                    line.store(offset, const(1, F32))
