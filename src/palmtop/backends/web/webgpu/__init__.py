"""The GPU backend's shaders, in a browser."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.backend import ShaderBackend
from palmtop.backends.shaders.target import PRECISIONS, Target
from palmtop.backends.web import browser
from palmtop.backends.web.webgpu.shortening import shortened
from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.cache import Build
    from palmtop.graph import Graph, Node, Sizes

TARGET = Target("wgsl")
"""Only what every WebGPU has, since the same plan goes to every visitor."""
POWER = {"performance": "high-performance", "low-power": "low-power", "low-memory": "low-power"}

_it, _shaders = browser.InBrowser(__name__), ShaderBackend("webgpu", "webgpu", None, "")
offer, load = _it.offer, _it.load
refusals, probing = _shaders.refusals, _shaders.probing


def check(settings: Settings) -> None:
    _shaders.check(settings)
    if settings.accelerator not in (None, "gpu", "cpu"):
        raise SettingsError("The webgpu backend takes --accelerator gpu, or cpu for a software adapter.")


def fingerprint() -> object:
    return None


def build(graph: Graph, settings: Settings) -> Build:
    from palmtop.backends.shaders.compiler import compile_graph

    manifest, sections = compile_graph(graph, settings, TARGET)
    files = {"weights.bin" if name == "weights" else name: section for name, section in sections.items()}
    for shader in manifest["plan"]["shaders"]:
        shader["source"] = shortened(shader["source"])
    return browser.package(graph, manifest["plan"], manifest["details"], files)


def estimate(graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
    from palmtop.backends.shaders import description

    return description.estimate(graph, runs, TARGET)


def options(settings: Settings) -> dict[str, Any]:
    return {"accelerator": settings.accelerator, "power": POWER.get(settings.preset or "")}


def offer_in(capabilities: Any) -> Capabilities:
    return Capabilities((capabilities["adapter"],), PRECISIONS, uses_threads=False, software=capabilities["software"])


def describe(capabilities: Any) -> dict[str, str]:
    return {
        "ops": "all of palmtop's",
        "largest tensor": f"{capabilities['largestBuffer'] >> 20} MB",
        "features": ", ".join(capabilities["features"]),
    }
