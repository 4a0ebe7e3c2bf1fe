"""Estimates each layer's time on a device that is not at hand, so that `auto` can rank its precisions."""

from collections.abc import Sequence

from palmtop.backends.cpu import estimates
from palmtop.backends.cpu.isa import ISAS
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.native.platforms import Platform
from palmtop.graph import Graph, Node, Sizes

_HERTZ = 2.5e9
_TYPICAL = {
    "aarch64": ("neon-dotprod", {"fp32": 16, "int8": 64}),
    "x86_64": ("avx2", {"fp32": 32, "int8": 64}),
}
"""For each architecture, a common instruction set and its operations per cycle on two vector units.

Arm's fp16 is left out: it accumulates in half precision, so a trial on another processor would not show its error.
"""


def estimate(platform: Platform, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
    isa, operations = _TYPICAL[platform.architecture]
    limits = {precision: count * _HERTZ for precision, count in operations.items()}
    return estimates.estimate(graph, runs, Planner(ISAS[isa], platform.caches), limits)
