"""What lowering produces: a graph as a list of kernel calls over buffers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.weights import WeightStore
from palmtop.graph import Graph, Node


@dataclass(frozen=True, kw_only=True)
class Step:
    """One call of a kernel. Each backend's subclass adds the kernel itself.

    The kernel writes the first `result_count` operands and only reads the others. `overwritable` lists operands that
    may share memory with the first result, because each element is read before that element of the result is written.
    """

    node: Node  # the node that it computes, or prepares an operand for
    operands: tuple[View, ...]
    result_count: int = 1
    overwritable: tuple[View, ...] = ()


StepT = TypeVar("StepT", bound=Step)


@dataclass(frozen=True)
class Plan(Generic[StepT]):
    graph: Graph
    steps: Sequence[StepT]
    inputs: Sequence[View]  # in the order of the graph's inputs
    outputs: Sequence[View]  # in the order of the graph's outputs
    weights: WeightStore
    lookups: Sequence[tuple[str, str]]  # the names of each Gather's indices and table, for an error message
