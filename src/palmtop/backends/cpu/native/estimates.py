"""How long each product would take on a processor that is not at hand, to rank its precisions for `auto`."""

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
"""A common instruction set, and its operations a cycle on two vector units. Arm's fp16 is left out: it sums in half
precision, so a trial on another processor would not show its error."""


def estimate(platform: Platform, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
    isa, operations = _TYPICAL[platform.architecture]
    limits = {precision: count * _HERTZ for precision, count in operations.items()}
    return estimates.estimate(graph, runs, Planner(ISAS[isa], platform.caches), limits)
