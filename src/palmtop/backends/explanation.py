"""How a backend would use memory and the caches, told without compiling or running anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from palmtop.backends.layer_table import LayerTable
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Sizes
    from palmtop.hardware import Caches

Pattern = Literal["sequential", "strided", "gathered", "broadcast"]


@dataclass(frozen=True)
class Access:
    """How a kernel goes through one operand. Sizes are in bytes."""

    size: int
    pattern: Pattern
    reuse: int  # times that each element is used
    working_set: int  # the part that one task touches
    streams: bool  # it passes through L2 rather than staying there


@dataclass(frozen=True)
class OpPlan:
    name: str
    op: str
    kernel: str
    layout: str
    tasks: int
    tile: Mapping[str, int]
    loops: Sequence[str]  # outermost first
    unroll: Mapping[str, int]
    prefetch_distance: int  # bytes
    scratch: int  # bytes for each thread
    operands: Mapping[str, Access]


class Explanation(NamedTuple):
    layer_table: LayerTable  # at the sizes that were asked for
    steps: list[OpPlan]


@runtime_checkable
class Explainable(Protocol):
    def explanation(self, graph: Graph, settings: Settings, sizes: Sizes, caches: Caches) -> Explanation:
        """For an optimised graph, a fixed precision and a value for every symbol."""
