"""The CPU backend: a whole model as one generated function over its weights and an arena."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from palmtop import hardware
from palmtop.backends.backend import Capabilities
from palmtop.backends.cpu.machine import host_features
from palmtop.backends.cpu.runtime.executable import CpuExecutable
from palmtop.backends.settings import Settings

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.cpu.isa import Isa
    from palmtop.backends.explanation import Explanation
    from palmtop.backends.limits import Probing
    from palmtop.graph import Graph, Node, Sizes


def host_isa() -> Isa:
    from palmtop.backends.cpu.isa import best_isa

    return best_isa(hardware.host().architecture, host_features(), _isa_cap())


def offer() -> Capabilities:
    from palmtop.backends.cpu import support

    return Capabilities((hardware.host().name,), (*support.precisions(host_isa()), "auto"))


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    from palmtop.backends.cpu import support
    from palmtop.passes.legalize import legalize

    return legalize(graph, support.kernel_table(host_isa())).unsupported


def fingerprint() -> object:
    import llvmlite

    return llvmlite.__version__, sorted(host_features()), _isa_cap(), hardware.host().caches


def build(graph: Graph, settings: Settings) -> Build:
    from palmtop.backends.cpu.compiler import compile_graph
    from palmtop.backends.cpu.planner import Planner

    return compile_graph(graph, settings, Planner(host_isa(), hardware.host().caches))


def load(artifact: Artifact, settings: Settings) -> CpuExecutable:
    return CpuExecutable(artifact, settings.threads)


def estimate(graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
    from palmtop.backends.cpu import estimates, peak
    from palmtop.backends.cpu.planner import Planner

    return estimates.estimate(graph, runs, Planner(host_isa(), hardware.host().caches), peak.arithmetic_limits())


def probing(settings: Settings, processor: hardware.Processor) -> Probing:
    from palmtop.backends.limits import Probing, cpu_levels

    return Probing(Settings(threads=settings.threads), cpu_levels(processor.caches, settings.threads))


def explanation(graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> Explanation:
    from palmtop.backends.cpu.explain import explain

    return explain(graph, settings, sizes, caches)


def _isa_cap() -> str:
    return os.environ.get("PALMTOP_ISA", "").strip().lower()
