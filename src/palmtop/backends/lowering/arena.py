"""Shares memory between tensors whose lives do not overlap, for every input size at once."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from palmtop.backends.layer_table import LiveTensor
from palmtop.backends.lowering.buffers import Buffer, View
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


class _FreeSlots:
    def __init__(self) -> None:
        self._by_size: dict[int, list[tuple[int, int]]] = {}  # when each was freed, and which it is
        self._clock = itertools.count()

    def add(self, slot: int, size: int) -> None:
        self._by_size.setdefault(size, []).append((next(self._clock), slot))

    def take(self, wanted: int) -> int | None:
        """The closest in size and, of those, the last freed, which is the likeliest to be in cache."""
        if not self._by_size:
            return None
        size = min(self._by_size, key=lambda size: (abs(size - wanted), -self._by_size[size][-1][0]))
        _, slot = self._by_size[size].pop()
        if not self._by_size[size]:
            del self._by_size[size]
        return slot


def plan_arena(steps: Sequence[Scheduled]) -> Arena:
    last_use = {view.buffer: step for step in steps for view in step.operands}
    slots: list[dict[Dim, int]] = []  # each size, and its typical value
    slot_of: dict[Buffer, int] = {}
    free = _FreeSlots()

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
                if (slot := free.take(typical)) is None:
                    slot = len(slots)
                    slots.append({})
                slot_of[buffer] = slot
            slots[slot_of[buffer]][buffer.size] = typical
        for buffer in dying:
            free.add(slot_of[buffer], max(slots[slot_of[buffer]].values()))
    return Arena([list(sizes) for sizes in slots], slot_of)


def take_stock(steps: Sequence[Scheduled], names: Mapping[Node, str]) -> tuple[list[LiveTensor], Mapping[Node, Dim]]:
    """The intermediate tensors, and the bytes of weights that each node reads."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for view in step.operands:
            first_use.setdefault(view.buffer, number)
            last_use[view.buffer] = number
    weight_bytes = defaultdict[Node, Dim](int)
    tensors = []
    for buffer, last in last_use.items():
        if buffer.region == "weights":  # An earlier step may read a little of them, to prepare the layer's rows.
            weight_bytes[steps[last].node] += buffer.size
        elif buffer.region == "arena":
            maker = steps[first_use[buffer]]
            shape = next(view.layout.shape for view in maker.operands if view.buffer is buffer)
            is_result = maker.operands[0].buffer is buffer and maker.operands[0].layout.dtype == maker.node.dtype
            name = names[maker.node] + ("" if is_result else " (working copy)")
            tensors.append(
                LiveTensor(name, maker.node.shape if is_result else shape, buffer.size, first_use[buffer], last)
            )
    return tensors, weight_bytes
