"""The layer table of a compiled model: its layers with their costs, and the memory that they need.

A backend writes the table once, in symbolic sizes, as the section `SECTION` of its build. Only the profiler and
`inspect` read it, so it costs a run nothing.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from palmtop.backends.cache import Section
from palmtop.backends.size_table import SizeTable, restore_dims
from palmtop.graph import Dim, Node, Shape, dims, ops

SECTION = "layer_table"
THREADS = dims.symbol("<threads>")
"""The thread count is a symbol like any other size, so that one compilation serves every count."""


class LayerCost(NamedTuple):
    """One row of the table: a layer, with the arithmetic that it does and the bytes that it moves."""

    name: str  # the model's own name for it, made unique
    kind: str
    precision: str
    arithmetic: str  # the precision that it computes in, whose peak bounds it: fp16 weights may be multiplied in fp32
    operations: Dim  # those that the kernel really does, with a multiply-add counted as two
    bytes: Dim  # the size of its operands and its result, each counted once
    weight_bytes: int = 0  # the part of `bytes` that is constant


class LiveTensor(NamedTuple):
    """An intermediate result, alive from the step `first` to the step `last`."""

    name: str
    shape: Shape
    bytes: Dim
    first: int
    last: int


class LayerTable(NamedTuple):
    layers: Sequence[LayerCost]
    steps: Sequence[int]  # for each timed step, the index of the layer that it belongs to
    tensors: Sequence[LiveTensor]
    slots: Sequence[Sequence[Dim]]  # the arena's slots, each as large as the largest of the sizes that it lists
    weight_bytes: int

    def at(self, sizes: Mapping[str, int], threads: int) -> LayerTable:
        """This table with a number in place of every symbolic size."""
        values = {**sizes, str(THREADS): threads}
        return self._with_dims(lambda dim: int(dims.evaluate(dim, values)))

    @property
    def arena_bytes(self) -> int:
        return sum(max(map(dims.fixed, sizes), default=0) for sizes in self.slots)

    @property
    def tensors_at_peak(self) -> list[LiveTensor]:
        """The tensors that are alive at the first step where their total size is greatest, largest first."""
        changes: Counter[int] = Counter()
        for tensor in self.tensors:
            changes[tensor.first] += dims.fixed(tensor.bytes)
            changes[tensor.last + 1] -= dims.fixed(tensor.bytes)
        live_bytes = peak_bytes = peak_step = 0
        for step in sorted(changes):
            live_bytes += changes[step]
            if live_bytes > peak_bytes:
                peak_bytes = live_bytes
                peak_step = step
        live = (tensor for tensor in self.tensors if tensor.first <= peak_step <= tensor.last)
        return sorted(live, key=lambda tensor: -dims.fixed(tensor.bytes))

    def to_section(self) -> Section:
        sizes = SizeTable()
        indexed = self._with_dims(sizes.size)
        return Section.of_json([sizes.steps, sizes.symbols, *indexed])

    @staticmethod
    def from_section(stored: bytes | memoryview) -> LayerTable:
        size_steps, symbols, layers, steps, tensors, slots, weight_bytes = json.loads(bytes(stored))
        layers = [LayerCost(*row) for row in layers]
        tensors = [LiveTensor(*row) for row in tensors]
        layer_table = LayerTable(layers, steps, tensors, slots, weight_bytes)
        return layer_table._with_dims(restore_dims(size_steps, symbols).__getitem__)

    def _with_dims(self, convert: Callable[[Any], Any]) -> LayerTable:
        """This table with `convert` applied to every size in it."""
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
    """The bytes that a node reads. A layer's weights are left out, as their size depends on how they are packed."""
    if isinstance(node.op, ops.Gather):
        return _bytes(node) + _bytes(node.inputs[1])  # the rows that it picks, and the indices
    operands = node.inputs[:1] + node.inputs[3:] if isinstance(node.op, ops.WeightedLayer) else node.inputs
    return sum(_bytes(x.inputs[0] if isinstance(x.op, ops.Broadcast) else x) for x in dict.fromkeys(operands))


def _bytes(node: Node) -> Dim:
    return node.size * node.dtype.itemsize
