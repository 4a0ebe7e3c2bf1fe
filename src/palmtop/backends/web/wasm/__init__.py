"""The WebAssembly backend: the CPU generator's code, run by a browser. `js/runtime.js` is its host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.settings import Settings
from palmtop.backends.web import browser
from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop import hardware
    from palmtop.backends.cache import Build
    from palmtop.backends.limits import Probing
    from palmtop.graph import Graph, Node, Sizes

MODELLED_LIMITS = {"fp32": 48e9, "int8": 96e9}
"""Operations a second. Only their ratio counts, and it is that of a browser with no dot product of bytes."""

_in_browser = browser.InBrowser(__name__)
offer, load = _in_browser.offer, _in_browser.load


def offer_in(capabilities: Mapping[str, Any]) -> Capabilities:
    from palmtop.backends.cpu import support
    from palmtop.backends.cpu.isa.wasm import SIMD128

    return Capabilities(("cpu",), (*support.precisions(SIMD128), "auto"))


def describe(capabilities: Mapping[str, Any]) -> dict[str, str]:
    threads = f"{capabilities['cores']}" if capabilities["threads"] else "1: the page is not cross-origin isolated"
    return {"instruction sets": ", ".join(capabilities["instruction_sets"]), "threads": threads}


def check(settings: Settings) -> None:
    from palmtop.backends.cpu.isa.wasm import ISAS

    names = [isa.name for isa in ISAS]
    if settings.accelerator is not None:
        raise SettingsError("The wasm backend takes no --accelerator. Leave it out.")
    for name, value in settings.options:
        if name != "instruction_set" or value not in names:
            raise SettingsError(f"The wasm backend's one option is instruction_set, which can be: {', '.join(names)}.")


def options(settings: Settings) -> dict[str, Any]:
    return {"threads": settings.threads, **dict(settings.options)}


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    from palmtop.backends.cpu import support
    from palmtop.backends.cpu.isa.wasm import SIMD128
    from palmtop.passes.legalize import legalize

    return legalize(graph, support.kernel_table(SIMD128)).unsupported


def fingerprint() -> object:
    import llvmlite

    return llvmlite.__version__


def build(graph: Graph, settings: Settings) -> Build:
    from palmtop.backends.web.wasm.compiler import compile_graph

    return browser.package(graph, **compile_graph(graph, settings)._asdict())


def estimate(graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
    from palmtop.backends.cpu import estimates
    from palmtop.backends.cpu.isa.wasm import RELAXED
    from palmtop.backends.cpu.planner import Planner
    from palmtop.backends.web.wasm.compiler import CACHES

    return estimates.estimate(graph, runs, Planner(RELAXED, CACHES), MODELLED_LIMITS)


def probing(settings: Settings, processor: hardware.Processor) -> Probing:
    """A run is long, since the page's clock is coarse and the browser optimises only code that has been busy."""
    from palmtop.backends.limits import Probing, cpu_levels

    probe_settings = Settings("wasm", threads=settings.threads, options=settings.options)
    return Probing(probe_settings, cpu_levels(processor.caches, settings.threads), seconds=0.02)
