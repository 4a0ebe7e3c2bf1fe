"""What `Backend.explain` returns: how a model would use memory and the caches, worked out without running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from palmtop.backends.layer_table import LayerTable

Pattern = Literal["sequential", "strided", "gathered", "broadcast"]


@dataclass(frozen=True)
class Access:
    """How a kernel reads or writes one operand. Sizes are in bytes."""

    size: int
    pattern: Pattern
    reuse: int  # how many times each element is used
    working_set: int  # the part that one task touches
    streams: bool  # whether it passes through L2 rather than staying there


@dataclass(frozen=True)
class OpPlan:
    """The kernel that runs one op, and how its loops are tiled and split into tasks for the threads."""

    name: str
    op: str
    kernel: str
    layout: str
    tasks: int
    tile: Mapping[str, int]
    loops: Sequence[str]  # outermost first
    unroll: Mapping[str, int]
    prefetch_distance: int  # in bytes
    scratch: int  # bytes for each thread
    operands: Mapping[str, Access]


class Explanation(NamedTuple):
    layer_table: LayerTable  # with every size a number
    steps: list[OpPlan]
