"""Software-pipelined loops, which keep their instructions in the given order and issue each load well before its use.

An in-order core stalls on every operand that was loaded too late. LLVM never moves a load into the previous iteration,
and when it gathers a long iteration's loads at the top, it spills the accumulators to make room for them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from palmtop.backends.cpu.lang.control import Var, loop, when
from palmtop.backends.cpu.lang.values import Index, Value, index, pinned, smaller

LOAD_DISTANCE = 6
"""Instructions between a load and its first use: enough to cover a little core's three or four cycles of latency."""


@dataclass(frozen=True, eq=False)
class Load:
    """A vector that each iteration loads once. `emit` is given the loop's position.

    Loads that name the same `register` are never live together: each waits for the last use of the one before.
    """

    emit: Callable[[Value], Value]
    register: Hashable = None


class Instruction(NamedTuple):
    """One arithmetic instruction. `emit` is given the vectors of its `loads`, and must pin its own result.

    The first of the vectors arrives through `pinned`, which holds the instruction in its place. The pin also hides what
    LLVM knew of that vector, which would keep it from choosing Arm's smull2.
    """

    loads: Sequence[Load]
    emit: Callable[..., None]


def pipelined(start: Index, stop: Index, step: int, instructions: Sequence[Instruction]) -> Iterator[Value]:
    """Like `loop`, except that each iteration starts with the instructions.

    Nothing is loaded for a position from `stop` on.
    """
    slots = _load_slots(instructions)
    with when(start < stop):
        last = start + (stop - start - 1) // step * step
        carried = {load: Var(load.emit(index(start))) for load, slot in slots.items() if slot < 0}
        for position in loop(start, stop, step):
            next_position = smaller(position + step, last)
            vectors = {load: variable.value for load, variable in carried.items()}
            for number, (loads, emit) in enumerate(instructions):
                for load, slot in slots.items():
                    if slot == number:
                        vectors[load] = load.emit(position)
                    elif slot == number - len(instructions):
                        carried[load].value = load.emit(next_position)
                if loads:  # without a pin, LLVM could move the instruction up
                    vectors[loads[0]] = pinned(vectors[loads[0]])
                emit(*(vectors[load] for load in loads))
            yield position


def _load_slots(instructions: Sequence[Instruction]) -> dict[Load, int]:
    """For each load, the number of the instruction that it goes before. A negative one is in the previous iteration."""
    uses = defaultdict[Load, list[int]](list)
    by_register = defaultdict[Hashable, list[Load]](list)
    for number, instruction in enumerate(instructions):
        for load in instruction.loads:
            uses[load].append(number)
    for load in uses:
        by_register[load if load.register is None else load.register].append(load)
    slots = {}
    for loads in by_register.values():
        free_from = uses[loads[-1]][-1] + 1 - len(instructions)  # after its last use in the previous iteration
        for load in loads:
            slots[load] = max(uses[load][0] - LOAD_DISTANCE, free_from)
            free_from = uses[load][-1] + 1
    return slots
