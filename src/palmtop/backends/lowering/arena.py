"""Lets intermediate tensors whose lifetimes do not overlap share memory. One plan serves every input size."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from palmtop.backends.layer_table import LiveTensor
from palmtop.backends.lowering.buffers import Buffer, Storage
from palmtop.backends.lowering.plan import Step
from palmtop.graph import Dim, Node, dims

_TYPICAL_SIZES = defaultdict[str, int](lambda: 64)  # only to compare buffers; any value gives a correct plan


@dataclass(frozen=True)
class Arena:
    """Memory in slots, which lie one after another.

    Each slot lists the sizes of the buffers that use it. Which of them is largest may depend on the input sizes, so
    the runtime takes the maximum.
    """

    slots: Sequence[Sequence[Dim]]
    slot_of: dict[Buffer, int]


class _FreeSlots:
    def __init__(self) -> None:
        self._by_size: dict[int, list[tuple[int, int]]] = {}  # each entry is (when it was freed, the slot)
        self._clock = itertools.count()

    def add(self, slot: int, size: int) -> None:
        self._by_size.setdefault(size, []).append((next(self._clock), slot))

    def take(self, wanted: int) -> int | None:
        """Remove and return the slot closest in size. Ties go to the last freed, which is likeliest to be in cache."""
        if not self._by_size:
            return None
        size = min(self._by_size, key=lambda size: (abs(size - wanted), -self._by_size[size][-1][0]))
        _, slot = self._by_size[size].pop()
        if not self._by_size[size]:
            del self._by_size[size]
        return slot


def plan_arena(steps: Sequence[Step]) -> Arena:
    """Give each arena buffer a slot at its first use, and free the slot after its last."""
    last_use = {view.buffer: step for step in steps for view in step.operands}
    slots: list[dict[Dim, int]] = []  # each slot's sizes, with their typical values
    slot_of: dict[Buffer, int] = {}
    free = _FreeSlots()

    for step in steps:
        buffers = [view.buffer for view in step.operands if view.buffer.storage is Storage.ARENA]
        dying = dict.fromkeys(buffer for buffer in buffers if last_use[buffer] is step)
        result = step.operands[0]
        for view in step.overwritable:  # a new result takes over the slot of an operand that is not needed again
            in_place = (view.layout, view.offset) == (result.layout, result.offset) and buffers.count(view.buffer) == 1
            if in_place and view.buffer in dying and result.buffer in buffers and result.buffer not in slot_of:
                slot_of[result.buffer] = slot_of[view.buffer]
                del dying[view.buffer]
        for buffer in buffers:
            typical = dims.evaluate(buffer.size, _TYPICAL_SIZES)
            if buffer not in slot_of:
                slot = free.take(typical)
                if slot is None:
                    slot = len(slots)
                    slots.append({})
                slot_of[buffer] = slot
            slots[slot_of[buffer]][buffer.size] = typical
        for buffer in dying:
            free.add(slot_of[buffer], max(slots[slot_of[buffer]].values()))
    return Arena([list(sizes) for sizes in slots], slot_of)


def memory_use(steps: Sequence[Step], names: Mapping[Node, str]) -> tuple[list[LiveTensor], Mapping[Node, Dim]]:
    """Return, for a layer table, the intermediate tensors and the bytes of weights that each node reads."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for view in step.operands:
            first_use.setdefault(view.buffer, number)
            last_use[view.buffer] = number
    weight_bytes = defaultdict[Node, Dim](int)
    tensors = []
    for buffer, last in last_use.items():
        if buffer.storage is Storage.WEIGHTS:
            # They count for their last reader. An earlier step reads only a little, to quantise the layer's input.
            weight_bytes[steps[last].node] += buffer.size
        elif buffer.storage is Storage.ARENA:
            producer = steps[first_use[buffer]]
            result = producer.operands[0]
            if result.buffer is buffer and result.layout.dtype == producer.node.dtype:
                name, shape = names[producer.node], producer.node.shape
            else:
                name = f"{names[producer.node]} (working copy)"
                shape = next(view.layout.shape for view in producer.operands if view.buffer is buffer)
            tensors.append(LiveTensor(name, shape, buffer.size, first_use[buffer], last))
    return tensors, weight_bytes
