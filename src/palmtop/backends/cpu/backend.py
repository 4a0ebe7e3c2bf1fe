"""`-b cpu`. A cached start imports this module, so each method imports the parts of the compiler that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from palmtop import hardware
from palmtop.backends.backend import Backend, Capabilities
from palmtop.backends.cpu.host import host_isa, isa_cap
from palmtop.backends.cpu.machine import host_features
from palmtop.backends.cpu.runtime.executable import CpuExecutable
from palmtop.backends.settings import PRECISIONS, Settings

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.explanation import Explanation
    from palmtop.backends.native.build import NativeBuild
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.roofline import ProbePlan
    from palmtop.graph import Graph, Node, Sizes
    from palmtop.machines.description import Description


class CpuBackend(Backend):
    supports_auto = True

    def capabilities(self) -> Capabilities:
        from palmtop.backends.cpu import support

        return Capabilities((hardware.host().name,), (*support.precisions(host_isa()), "auto"))

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.cpu import support
        from palmtop.passes.legalize import legalize

        return legalize(graph, support.kernel_table(host_isa())).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.cpu.compiler import compile_graph
        from palmtop.backends.cpu.planner import Planner

        return compile_graph(graph, settings, Planner(host_isa(), hardware.host().caches))

    def load(self, artifact: Artifact, settings: Settings) -> CpuExecutable:
        return CpuExecutable(artifact, settings.threads)

    def fingerprint(self) -> object:
        import llvmlite

        return llvmlite.__version__, sorted(host_features()), isa_cap(), hardware.host().caches

    def native_capabilities(self, device: Description) -> Capabilities:
        """Every precision runs: a core that lacks the instructions for one does its arithmetic in a wider one."""
        return Capabilities((device.chip or device.processor.name,), PRECISIONS)

    def build_native(self, graph: Graph, settings: Settings, platform: Platform) -> NativeBuild:
        from palmtop.backends.cpu import native

        return native.build(graph, settings, platform)

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        from palmtop.backends.cpu import estimates, peak
        from palmtop.backends.cpu.planner import Planner

        return estimates.estimate(graph, runs, Planner(host_isa(), hardware.host().caches), peak.arithmetic_limits())

    def probe_plan(self, settings: Settings, processor: hardware.Processor) -> ProbePlan:
        from palmtop.backends.roofline import cpu_probe_plan

        return cpu_probe_plan(settings.threads, processor)

    def explain(self, graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> Explanation:
        from palmtop.backends.cpu.explain import explain

        return explain(graph, settings, sizes, caches)
