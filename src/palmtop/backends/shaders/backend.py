"""`-b gpu`, `vulkan`, `metal` and `opencl`: one compiler of shaders, over the adapters of four kinds."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from palmtop.backends.backend import Backend, Capabilities
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.hosts import Adapter, refuse_fork
from palmtop.backends.shaders.runtime import ShaderExecutable
from palmtop.backends.shaders.target import MAX_BINDING_BYTES, PRECISIONS, Target
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.native.build import NativeBuild
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.roofline import ProbePlan
    from palmtop.graph import Graph, Node, Sizes
    from palmtop.hardware import Processor
    from palmtop.machines.description import Description

CACHE_BYTES = 4 << 20
"""No GPU API tells the size of the caches. Those of a phone's GPU hold a few megabytes in all."""
CACHED_WORKING_SET = 192 << 10
"""About what the nearest shared cache of a phone's GPU holds."""
PROBE_SECONDS = 0.05
"""Long enough that submitting a run and waiting for it count for about a hundredth."""


class GeneratedShaders(Backend):
    """What is the same wherever palmtop's shaders run, whether on this machine's adapters or in a browser."""

    supports_auto = True

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.shaders import support
        from palmtop.passes.legalize import legalize

        return legalize(graph, support.kernel_table(Target("wgsl"))).unsupported

    def check_options(self, settings: Settings) -> None:
        if settings.options:
            raise SettingsError(f"The {self.name} backend takes no --option. Leave it out.")

    def probe_plan(self, settings: Settings, processor: Processor | None = None) -> ProbePlan:
        from palmtop.backends.roofline import MemoryLevel, ProbePlan

        levels = MemoryLevel("cache", CACHE_BYTES, CACHED_WORKING_SET), MemoryLevel("memory", None, MAX_BINDING_BYTES)
        return ProbePlan(Settings(self.name, accelerator=settings.accelerator), levels, PROBE_SECONDS)


class ShaderBackend(GeneratedShaders):
    """Runs the shaders on an adapter of this machine. A subclass says which adapters it may use."""

    host: ClassVar[str] = "wgpu_host"  # the module in `hosts` that finds and drives the adapters
    interface: ClassVar[str | None]  # the GPU API; None takes an adapter of any API, but not a software one
    remedy: ClassVar[str]  # what to tell a user whose machine has no such adapter

    def adapters(self) -> list[Adapter]:
        """The adapters that this backend may use, with the best first. Raises `UnsupportedError` if there is none."""
        refuse_fork()
        found: list[Adapter] = import_module(f"palmtop.backends.shaders.hosts.{self.host}").adapters()
        if self.interface:
            usable = [adapter for adapter in found if adapter.interface == self.interface]
        else:
            usable = [adapter for adapter in found if not adapter.software]
        if usable:
            return usable
        if found and not self.interface:
            raise UnsupportedError(
                f"The gpu backend found no GPU, only {found[0].title}. "
                f"Use the cpu backend, or the {found[0].interface.lower()} backend to check answers on that adapter."
            )
        raise UnsupportedError(f"The {self.name} backend found no {self.interface or 'GPU'} adapter. {self.remedy}")

    def adapter(self, settings: Settings) -> Adapter:
        """The best adapter that matches `--accelerator`."""
        adapters = self.adapters()
        for adapter in adapters:
            if _matches(adapter, (settings.accelerator or "").lower()):
                return adapter
        names = "; ".join(adapter.title for adapter in adapters)
        raise UnsupportedError(f"No {self.name} adapter matches {settings.accelerator!r}. This machine has: {names}.")

    def capabilities(self) -> Capabilities:
        adapters = self.adapters()
        titles = tuple(adapter.title for adapter in adapters)
        return Capabilities(titles, PRECISIONS, uses_threads=False, software=adapters[0].software)

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.shaders import search
        from palmtop.backends.shaders.compiler import compile_graph
        from palmtop.graph import ops

        adapter = self.adapter(settings)
        target = adapter.target
        if any(isinstance(node.op, ops.WeightedLayer | ops.MatMul) for node in graph.nodes):
            target = target._replace(tiles=search.best_tiles(adapter))
        return compile_graph(graph, settings, target)

    def load(self, artifact: Artifact, settings: Settings) -> ShaderExecutable:
        return ShaderExecutable(artifact, self.adapter(settings))

    def fingerprint(self) -> object:
        return [(adapter.title, adapter.driver, adapter.target) for adapter in self.adapters()]

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        from palmtop.backends.shaders.estimates import estimate

        return estimate(graph, runs, self.adapters()[0].target)


class GpuBackend(ShaderBackend):
    """The best real GPU of this machine, through Metal, Vulkan or Direct3D."""

    interface = None
    remedy = "Install the driver of your GPU, or use the cpu backend."


class VulkanBackend(ShaderBackend):
    """Any Vulkan adapter, a software one included."""

    interface = "Vulkan"
    remedy = "Install the Vulkan driver of your GPU, or use the cpu backend."


class MetalBackend(ShaderBackend):
    """Apple's GPUs."""

    interface = "Metal"
    remedy = "Metal runs on a Mac. Elsewhere, use the gpu backend."


class OpenClBackend(ShaderBackend):
    """Any OpenCL device, a software one included. It is the one GPU backend that has a native runtime."""

    host = "opencl"
    interface = "OpenCL"
    remedy = "Install the OpenCL driver of your GPU, or use the cpu backend."

    def native_capabilities(self, device: Description) -> Capabilities:
        _require_opencl(device.system)
        return Capabilities(("OpenCL",), PRECISIONS, uses_threads=False)

    def build_native(self, graph: Graph, settings: Settings, platform: Platform) -> NativeBuild:
        from palmtop.backends.shaders import native

        _require_opencl(platform.system)
        return native.build(graph, settings)


def _matches(adapter: Adapter, accelerator: str) -> bool:
    """`--accelerator` is `gpu`, `cpu` for a software adapter, or part of an adapter's name."""
    if accelerator == "cpu":
        return adapter.software
    if accelerator == "gpu":
        return not adapter.software
    return accelerator in adapter.name.lower()


def _require_opencl(system: str) -> None:
    if system not in ("android", "linux"):
        raise UnsupportedError("The opencl backend runs on Android and Linux. Use the cpu backend for this device.")
