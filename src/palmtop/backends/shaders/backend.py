"""A backend over the adapters of one kind. Its methods are the functions that `backends.backend` asks of a package."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from palmtop.backends.backend import Capabilities
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.hosts import Adapter, refuse_fork
from palmtop.backends.shaders.runtime import ShaderExecutable
from palmtop.backends.shaders.target import LARGEST_BINDING, PRECISIONS, Target
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.limits import Probing
    from palmtop.graph import Graph, Node, Sizes
    from palmtop.hardware import Processor

CACHE_BYTES, CACHED_WORKING_SET = 4 << 20, 192 << 10
"""No interface tells a GPU's caches. A phone's hold a few megabytes in all, and the nearest shared one this much."""
PROBE_SECONDS = 0.05
"""Long enough that submitting a run and waiting for it count for about a hundredth."""


@dataclass(frozen=True)
class ShaderBackend:
    name: str
    host: str  # a module of `hosts`
    interface: str | None  # None takes any, but no software adapter
    remedy: str  # for a machine that has no such adapter

    def adapters(self) -> list[Adapter]:
        """The best first, and at least one."""
        refuse_fork()
        found: list[Adapter] = import_module(f"palmtop.backends.shaders.hosts.{self.host}").adapters()
        if usable := [x for x in found if (x.interface == self.interface if self.interface else not x.software)]:
            return usable
        if found and not self.interface:
            raise UnsupportedError(
                f"The gpu backend found no GPU, only {found[0].title}. "
                f"Use the cpu backend, or the {found[0].interface.lower()} backend to check answers on that adapter."
            )
        raise UnsupportedError(f"The {self.name} backend found no {self.interface or 'GPU'} adapter. {self.remedy}")

    def adapter(self, settings: Settings) -> Adapter:
        """`--accelerator` is `gpu`, `cpu` for a software adapter, or part of an adapter's name."""
        adapters, wanted = self.adapters(), (settings.accelerator or "").lower()
        for x in adapters:
            if x.software == (wanted == "cpu") if wanted in ("cpu", "gpu") else wanted in x.name.lower():
                return x
        names = "; ".join(x.title for x in adapters)
        raise UnsupportedError(f"No {self.name} adapter matches {settings.accelerator!r}. This machine has: {names}.")

    def check(self, settings: Settings) -> None:
        if settings.options:
            raise SettingsError(f"The {self.name} backend takes no --option. Leave it out.")

    def offer(self) -> Capabilities:
        adapters = self.adapters()
        return Capabilities(
            tuple(x.title for x in adapters), PRECISIONS, uses_threads=False, software=adapters[0].software
        )

    def refusals(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.shaders import support
        from palmtop.passes.legalize import legalize

        return legalize(graph, support.kernel_table(Target("wgsl"))).unsupported

    def fingerprint(self) -> object:
        return [(x.title, x.driver, x.target) for x in self.adapters()]

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.shaders import search
        from palmtop.backends.shaders.compiler import compile_graph
        from palmtop.graph import ops

        adapter = self.adapter(settings)
        tiled = any(isinstance(node.op, ops.WeightedLayer | ops.MatMul) for node in graph.nodes)
        return compile_graph(
            graph, settings, adapter.target._replace(tiles=search.best_tiles(adapter)) if tiled else adapter.target
        )

    def load(self, artifact: Artifact, settings: Settings) -> ShaderExecutable:
        return ShaderExecutable(artifact, self.adapter(settings))

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        from palmtop.backends.shaders.description import estimate

        return estimate(graph, runs, self.adapters()[0].target)

    def probing(self, settings: Settings, processor: Processor | None = None) -> Probing:
        from palmtop.backends.limits import Level, Probing

        probe = Settings(self.name, accelerator=settings.accelerator)
        levels = Level("cache", CACHE_BYTES, CACHED_WORKING_SET), Level("memory", None, LARGEST_BINDING)
        return Probing(probe, levels, PROBE_SECONDS)


GPU = ShaderBackend("gpu", "webgpu", None, "Install the driver of your GPU, or use the cpu backend.")
"""The best real GPU of this machine, through Metal, Vulkan or Direct3D."""


VULKAN = ShaderBackend("vulkan", "webgpu", "Vulkan", "Install the Vulkan driver of your GPU, or use the cpu backend.")
"""Any Vulkan adapter, a software one included."""


METAL = ShaderBackend("metal", "webgpu", "Metal", "Metal runs on a Mac. Elsewhere, use the gpu backend.")
"""Apple's GPUs."""


OPENCL = ShaderBackend("opencl", "opencl", "OpenCL", "Install the OpenCL driver of your GPU, or use the cpu backend.")
"""Any OpenCL device, a software one included."""
