"""Loops whose instructions keep the order in which they are given, with each load well ahead of its first use.

A core that runs in order waits for every operand that was loaded too late. LLVM never moves a load into the round
before, and when it gathers a long round's loads at the top, it spills the sums to make room.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from palmtop.backends.cpu.lang.control import Var, loop, when
from palmtop.backends.cpu.lang.values import Index, Value, index, pinned, smaller

LEAD = 6
"""Works between a load and its first use, which cover a little core's three or four cycles."""


@dataclass(frozen=True, eq=False)
class Load:
    """A vector that each round loads once, given the round's position. Reads that name one `register` take turns."""

    load: Callable[[Value], Value]
    register: Hashable = None


class Instruction(NamedTuple):
    """One instruction. It is given the vectors of its `reads`, the first through a pin, and pins its own result.

    The pin also hides what LLVM knew of that vector, which would keep it from choosing smull2.
    """

    reads: Sequence[Load]
    do: Callable[..., None]


def pipelined(start: Index, stop: Index, step: int, works: Sequence[Instruction]) -> Iterator[Value]:
    """Like `loop`, and each round starts with the works. No load is for a position from `stop` on."""
    slots = _load_slots(works)
    with when(start < stop):
        last = start + (stop - start - 1) // step * step
        carried = {read: Var(read.load(index(start))) for read, slot in slots.items() if slot < 0}
        for position in loop(start, stop, step):
            following = smaller(position + step, last)
            vectors = {read: variable.value for read, variable in carried.items()}
            for number, (reads, do) in enumerate(works):
                for read, slot in slots.items():
                    if slot == number:
                        vectors[read] = read.load(position)
                    elif slot == number - len(works):
                        carried[read].value = read.load(following)
                if reads:  # without a pin, the work could move up
                    vectors[reads[0]] = pinned(vectors[reads[0]])
                do(*(vectors[read] for read in reads))
            yield position


def _load_slots(works: Sequence[Instruction]) -> dict[Load, int]:
    """The work before which each read is loaded. One below zero is in the round before."""
    uses, turns = defaultdict[Load, list[int]](list), defaultdict[Hashable, list[Load]](list)
    for number, work in enumerate(works):
        for read in work.reads:
            uses[read].append(number)
    for read in uses:
        turns[read if read.register is None else read.register].append(read)
    slots = {}
    for reads in turns.values():
        free = uses[reads[-1]][-1] + 1 - len(works)
        for read in reads:
            slots[read], free = max(uses[read][0] - LEAD, free), uses[read][-1] + 1
    return slots
