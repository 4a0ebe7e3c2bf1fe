"""Shares memory between tensors whose lives do not overlap, for every input size at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from palmtop.backends.cpu.plan import Buffer, View
from palmtop.graph import Dim, Node, dims

_TYPICAL_SIZES = defaultdict[str, int](lambda: 64)  # only to compare buffers; any value gives a correct plan


class Scheduled(Protocol):
    """A step of any backend's plan. Its result is its first operand."""

    @property
    def node(self) -> Node: ...
    @property
    def operands(self) -> Sequence[View]: ...
    @property
    def overwritable(self) -> Sequence[View]: ...


@dataclass(frozen=True)
class Arena:
    """Slots lie one after another, each as large as the largest of its sizes."""

    slots: Sequence[Sequence[Dim]]
    slot_of: dict[Buffer, int]


def plan_arena(steps: Sequence[Scheduled]) -> Arena:
    last_use = {view.buffer: step for step in steps for view in step.operands}
    slots: list[dict[Dim, int]] = []  # each size, and its typical value
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []

    for step in steps:
        buffers = [view.buffer for view in step.operands if view.buffer.region == "arena"]
        dying = dict.fromkeys(buffer for buffer in buffers if last_use[buffer] is step)
        result = step.operands[0]
        for view in step.overwritable:
            in_place = (view.layout, view.offset) == (result.layout, result.offset) and buffers.count(view.buffer) == 1
            if in_place and view.buffer in dying and result.buffer in buffers and result.buffer not in slot_of:
                slot_of[result.buffer] = slot_of[view.buffer]
                del dying[view.buffer]
        for buffer in buffers:
            typical = dims.evaluate(buffer.size, _TYPICAL_SIZES)
            if buffer not in slot_of:
                if not free:
                    free.append(len(slots))
                    slots.append({})
                # The closest in size and, of those, the last freed, which is the likeliest to be in cache.
                slot_of[buffer] = min(
                    reversed(free), key=lambda slot: abs(max(slots[slot].values(), default=0) - typical)
                )
                free.remove(slot_of[buffer])
            slots[slot_of[buffer]][buffer.size] = typical
        free += (slot_of[buffer] for buffer in dying)
    return Arena([list(sizes) for sizes in slots], slot_of)
