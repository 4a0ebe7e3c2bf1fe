"""`-b wasm`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.backend import BrowserBackend
from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.cache import Build
    from palmtop.backends.roofline import ProbePlan
    from palmtop.backends.web.browser.executable import RuntimeInfo
    from palmtop.graph import Graph, Node, Sizes
    from palmtop.hardware import Processor

MODELLED_LIMITS = {"fp32": 48e9, "int8": 96e9}
"""Operations a second, for `auto`. Only their ratio matters, and it is that of a browser with no int8 dot product."""
PROBE_SECONDS = 0.02
"""A probe's run is long, because the page's clock is coarse and the browser optimises only code that has been busy."""


class WasmBackend(BrowserBackend):
    supports_auto = True

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.cpu import support
        from palmtop.backends.cpu.isa.wasm import SIMD128
        from palmtop.passes.legalize import legalize

        return legalize(graph, support.kernel_table(SIMD128)).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.web.wasm.compiler import compile_graph

        return compile_graph(graph, settings)

    def fingerprint(self) -> object:
        import llvmlite

        return llvmlite.__version__

    def check_options(self, settings: Settings) -> None:
        from palmtop.backends.cpu.isa.wasm import ISAS

        names = [isa.name for isa in ISAS]
        if settings.accelerator is not None:
            raise SettingsError("The wasm backend takes no --accelerator. Leave it out.")
        for name, value in settings.options:
            if name != "instruction_set" or value not in names:
                raise SettingsError(
                    f"The wasm backend's one option is instruction_set, which can be: {', '.join(names)}."
                )

    def runtime_options(self, settings: Settings) -> dict[str, Any]:
        return {"threads": settings.threads, **dict(settings.options)}

    def capabilities_in(self, info: RuntimeInfo) -> Capabilities:
        from palmtop.backends.cpu import support
        from palmtop.backends.cpu.isa.wasm import SIMD128

        return Capabilities(("cpu",), (*support.precisions(SIMD128), "auto"))

    def describe_support(self, info: RuntimeInfo) -> dict[str, str]:
        threads = str(info["cores"]) if info["threads"] else "1: the page is not cross-origin isolated"
        return {"instruction sets": ", ".join(info["instruction_sets"]), "threads": threads}

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        from palmtop.backends.cpu import estimates
        from palmtop.backends.cpu.isa.wasm import RELAXED
        from palmtop.backends.cpu.planner import Planner
        from palmtop.backends.web.wasm.compiler import CACHES

        return estimates.estimate(graph, runs, Planner(RELAXED, CACHES), MODELLED_LIMITS)

    def probe_plan(self, settings: Settings, processor: Processor) -> ProbePlan:
        from palmtop.backends.roofline import ProbePlan, cpu_levels

        probe_settings = Settings(self.name, threads=settings.threads, options=settings.options)
        return ProbePlan(probe_settings, cpu_levels(processor.caches, settings.threads), PROBE_SECONDS)
