"""What a compiled model is made of: its layers with their costs, and the memory that they need.

A backend describes it once, in symbolic sizes, as the section `SECTION` of its build. No run reads it.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from palmtop.backends.cache import Section
from palmtop.backends.size_table import SizeTable, restore_dims
from palmtop.graph import Dim, Node, Shape, dims, ops

SECTION = "layer_table"
THREADS = dims.symbol("<threads>")
"""Known at run time like any other size, so one compilation serves every thread count."""


class LayerCost(NamedTuple):
    name: str  # the model's own, made unique
    kind: str
    precision: str
    arithmetic: str  # the precision whose limit bounds it: fp16 weights may be multiplied in fp32
    operations: Dim  # that are really done, with a multiply-add as two
    bytes: Dim  # of its operands and its result, each counted once
    weight_bytes: int = 0  # the part of them that is constant


class LiveTensor(NamedTuple):
    """An intermediate result, alive from the step `first` to the step `last`."""

    name: str
    shape: Shape
    bytes: Dim
    first: int
    last: int


class LayerTable(NamedTuple):
    layers: Sequence[LayerCost]
    steps: Sequence[int]  # the layer that each timed step belongs to
    tensors: Sequence[LiveTensor]
    slots: Sequence[Sequence[Dim]]  # the arena is these side by side, each as large as the largest of its sizes
    weight_bytes: int

    def at(self, sizes: Mapping[str, int], threads: int) -> LayerTable:
        """The same with a number in place of every size."""
        values = {**sizes, str(THREADS): threads}
        return self._with_dims(lambda dim: int(dims.evaluate(dim, values)))

    @property
    def arena_bytes(self) -> int:
        return sum(max(map(dims.fixed, sizes), default=0) for sizes in self.slots)

    @property
    def fullest_moment(self) -> list[LiveTensor]:
        """The tensors that are alive when the most bytes are, largest first."""
        changes: Counter[int] = Counter()
        for tensor in self.tensors:
            changes[tensor.first] += dims.fixed(tensor.bytes)
            changes[tensor.last + 1] -= dims.fixed(tensor.bytes)
        alive = most = fullest = 0
        for step in sorted(changes):
            alive += changes[step]
            most, fullest = max((most, fullest), (alive, step), key=lambda moment: moment[0])
        live = (tensor for tensor in self.tensors if tensor.first <= fullest <= tensor.last)
        return sorted(live, key=lambda tensor: -dims.fixed(tensor.bytes))

    def to_section(self) -> Section:
        sizes = SizeTable()
        indexed = self._with_dims(sizes.size)
        return Section.of_json([sizes.steps, sizes.symbols, *indexed])

    @staticmethod
    def from_section(stored: bytes | memoryview) -> LayerTable:
        size_steps, symbols, layers, steps, tensors, slots, weight_bytes = json.loads(bytes(stored))
        layer_table = LayerTable(
            [LayerCost(*x) for x in layers], steps, [LiveTensor(*x) for x in tensors], slots, weight_bytes
        )
        return layer_table._with_dims(restore_dims(size_steps, symbols).__getitem__)

    def _with_dims(self, convert: Any) -> LayerTable:
        return self._replace(
            layers=[x._replace(operations=convert(x.operations), bytes=convert(x.bytes)) for x in self.layers],
            tensors=[x._replace(shape=tuple(map(convert, x.shape)), bytes=convert(x.bytes)) for x in self.tensors],
            slots=[list(map(convert, sizes)) for sizes in self.slots],
        )


def unique_names(nodes: Iterable[Node]) -> dict[Node, str]:
    """The model's own name for each node, numbered where several share one."""
    names: dict[Node, str] = {}
    seen: Counter[str] = Counter()
    for node in dict.fromkeys(nodes):
        name = node.name or node.op.kind
        seen[name] += 1
        names[node] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return names


def bytes_read(node: Node) -> Dim:
    """Of the operands that are not a layer's weights, whose size depends on how the backend packs them."""
    if isinstance(node.op, ops.Gather):
        return _bytes(node) + _bytes(node.inputs[1])
    operands = node.inputs[:1] + node.inputs[3:] if isinstance(node.op, ops.WeightedLayer) else node.inputs
    return sum(_bytes(x.inputs[0] if isinstance(x.op, ops.Broadcast) else x) for x in dict.fromkeys(operands))


def _bytes(node: Node) -> Dim:
    return node.size * node.dtype.itemsize
