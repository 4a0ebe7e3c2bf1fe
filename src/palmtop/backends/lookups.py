"""Finds which input of a model supplies the indices into which table.

`trace_indices` is the one walk from a lookup's indices back towards an input. It works on palmtop's graphs and, given
a way to step back over one op, on a file in another format that a third-party engine runs as it is.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from palmtop.graph import INT64, Graph, Input, Node, ops

Tensor = TypeVar("Tensor")


class Preserves(IntEnum):
    """How much of its operand an op passes on. Each level implies those before it."""

    SOME_VALUES = 1  # a slice, or a cast that can change a value
    ALL_VALUES = 2  # a transpose or a broadcast
    ORDER = 3  # a reshape or a lossless cast: every value, in the same row-major position


StepBack: TypeAlias = Callable[[Tensor], tuple[Tensor, Preserves] | None]
"""Gives the operand whose values a tensor holds, or None if the tensor is an input or holds newly computed values."""


class Table(NamedTuple):
    name: str
    min_index: int  # negative if an index may count from the end
    rows: int


def trace_indices(indices: Tensor, needed: Preserves, step_back: StepBack[Tensor]) -> Tensor:
    """The earliest tensor from which `indices` follow through ops that all preserve at least `needed`."""
    visited = set()  # a damaged file may hold a cycle
    while (step := step_back(indices)) is not None:
        visited.add(indices)
        operand, preserved = step
        if preserved < needed or operand in visited:
            break
        indices = operand
    return indices


def graph_lookups(graph: Graph) -> Iterator[tuple[Node, Table]]:
    """The indices and the table of each Gather whose table has a fixed number of rows."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Gather):
            table, indices = node.inputs
            rows = table.shape[node.op.axis]
            if isinstance(rows, int):
                yield indices, Table(_table_name(node), node.op.min_index(rows), rows)


def index_source(gather: Node, needed: Preserves) -> Node:
    """`trace_indices` for the indices of a Gather."""
    return trace_indices(gather.inputs[1], needed, step_back_in_graph)


def lookup_names(gather: Node) -> tuple[str, str]:
    """What an error about a bad index names: the input that holds the indices ("" if none does), and the table."""
    source = index_source(gather, Preserves.SOME_VALUES)
    return source.op.name if isinstance(source.op, Input) else "", _table_name(gather)


def _table_name(gather: Node) -> str:
    return gather.inputs[0].name or gather.name


def step_back_in_graph(node: Node) -> tuple[Node, Preserves] | None:
    match node.op:
        case ops.Reshape():
            preserved = Preserves.ORDER
        case ops.Cast() if np.can_cast(node.inputs[0].dtype, node.dtype):
            preserved = Preserves.ORDER
        case ops.Cast() if node.inputs[0].dtype == np.uint64 and node.dtype == INT64:
            preserved = Preserves.ALL_VALUES  # the only values that change are outside every table
        case ops.Transpose() | ops.Broadcast():
            preserved = Preserves.ALL_VALUES
        case ops.Slice() | ops.Cast():
            preserved = Preserves.SOME_VALUES
        case _:
            return None
    return node.inputs[0], preserved
