"""`-b webgpu`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.shaders.backend import GeneratedShaders
from palmtop.backends.shaders.target import PRECISIONS, Target
from palmtop.backends.web.browser.backend import BrowserBackend, browser_build
from palmtop.backends.web.webgpu.minify import minify
from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.cache import Build
    from palmtop.backends.settings import Settings
    from palmtop.backends.web.browser.executable import RuntimeInfo
    from palmtop.graph import Graph, Node, Sizes

TARGET = Target("wgsl")
"""It uses no optional feature of WebGPU, because the same plan goes to every visitor of a page."""
POWER_PREFERENCES = {"performance": "high-performance", "low-power": "low-power", "low-memory": "low-power"}
"""WebGPU's `powerPreference` for each `--preset` that has one."""


class WebGpuBackend(BrowserBackend, GeneratedShaders):
    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.shaders.compiler import compile_graph

        manifest, sections = compile_graph(graph, settings, TARGET)
        files = {"weights.bin" if name == "weights" else name: section for name, section in sections.items()}
        for shader in manifest["plan"]["shaders"]:
            shader["source"] = minify(shader["source"])
        return browser_build(manifest["plan"], manifest["details"], files)

    def check_options(self, settings: Settings) -> None:
        super().check_options(settings)
        if settings.accelerator not in (None, "gpu", "cpu"):
            raise SettingsError("The webgpu backend takes --accelerator gpu, or cpu for a software adapter.")

    def runtime_options(self, settings: Settings) -> dict[str, Any]:
        return {"accelerator": settings.accelerator, "power": POWER_PREFERENCES.get(settings.preset or "")}

    def capabilities_in(self, info: RuntimeInfo) -> Capabilities:
        return Capabilities((info["adapter"],), PRECISIONS, uses_threads=False, software=info["software"])

    def describe_support(self, info: RuntimeInfo) -> dict[str, str]:
        return {
            "ops": "all of palmtop's",
            "largest tensor": f"{info['largestBuffer'] >> 20} MB",
            "features": ", ".join(info["features"]),
        }

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        from palmtop.backends.shaders import estimates

        return estimates.estimate(graph, runs, TARGET)
