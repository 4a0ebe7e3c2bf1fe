"""`-b coreml`, which needs a Mac."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.backends import cache
from palmtop.backends.backend import Backend, Capabilities
from palmtop.backends.coreml.library import ENGINE, PRECISIONS, import_coremltools
from palmtop.backends.coreml.ranges import read_options
from palmtop.backends.coreml.runtime import COMPUTE_UNITS, CoreMlExecutable, planned_devices
from palmtop.errors import SettingsError, UnsupportedError
from palmtop.machines.drafts import draft_folder

if TYPE_CHECKING:
    from palmtop.backends.coreml.package import Package
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node

OLDEST_MACOS = (14, 4)  # the first in which Core ML tells which device will run each op


class CoreMlBackend(Backend):
    def capabilities(self) -> Capabilities:
        _require_mac()
        ENGINE.require()
        devices = ("npu", "gpu", "cpu") if platform.machine() == "arm64" else ("gpu", "cpu")
        return Capabilities(devices, PRECISIONS, uses_threads=False)

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.coreml.support import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(settings.precision)).unsupported

    def build(self, graph: Graph, settings: Settings) -> cache.Build:
        from palmtop.backends.coreml.package import write_package

        _require_mac()
        with draft_folder() as folder:
            return compile_package(graph, settings, write_package(graph, settings, Path(folder, "model.mlpackage")))

    def load(self, artifact: cache.Artifact, settings: Settings) -> CoreMlExecutable:
        return CoreMlExecutable(artifact, settings)

    def fingerprint(self) -> object:
        _require_mac()  # This is the first method called, so another machine is refused before a model is downloaded.
        return cache.stamp([ENGINE.require()]), platform.mac_ver()

    def check_options(self, settings: Settings) -> None:
        read_options(settings.options)
        if settings.accelerator not in COMPUTE_UNITS:
            raise SettingsError(
                f"Core ML has no accelerator called {settings.accelerator!r}. Use one of: cpu, gpu, npu."
            )
        if settings.accelerator == "npu" and settings.precision == "fp32":
            raise SettingsError(
                "The Neural Engine does not compute in fp32. Use --precision fp16, or another accelerator."
            )


def compile_package(graph: Graph, settings: Settings, package: Package) -> cache.Build:
    """Have Core ML compile a package. Each file of the compiled model becomes a section of the build."""
    from palmtop.backends.signature import Signature

    with draft_folder() as folder:
        compiled = Path(folder, "model.mlmodelc")
        with ENGINE.loading():
            import_coremltools().utils.compile_model(str(package.path), str(compiled))
            planned = planned_devices(str(compiled), settings)
        files = (path for path in compiled.rglob("*") if path.is_file())
        sections = {str(path.relative_to(compiled)): cache.Section.of_file(path) for path in files}
    manifest = {
        "details": package.details | planned,
        "inputs": list(package.inputs.values()),
        "outputs": [(package.outputs[name], node.dtype.name, node.rank) for name, node in graph.outputs.items()],
        "ranges": [(name, low, high) for name, (low, high, _) in package.ranges.items()],
    }
    return cache.Build(manifest | {"signature": Signature.of(graph).to_json()}, sections)


def _require_mac() -> None:
    release = platform.mac_ver()[0]
    if not release or tuple(map(int, release.split("."))) < OLDEST_MACOS:
        raise UnsupportedError(
            "The coreml backend runs only on a Mac with macOS 14.4 or later. "
            "To write a package for one, use: palmtop export --target coreml"
        )
