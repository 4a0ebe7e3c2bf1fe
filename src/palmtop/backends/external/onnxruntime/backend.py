"""`-b onnxruntime`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from palmtop.backends.backend import require_precision
from palmtop.backends.cache import Artifact, Build, Section
from palmtop.backends.external.common.backend import CpuEngineBackend
from palmtop.backends.external.onnxruntime.library import ENGINE
from palmtop.backends.external.onnxruntime.runtime import MODEL, WEIGHTS, OnnxRuntimeExecutable

if TYPE_CHECKING:
    from pathlib import Path

    from palmtop.backends.external.common.onnx_models import OnnxFile
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.importers import ModelSource

PRECISIONS = ("fp32", "int8")
_SLOW_FUSIONS = ("SkipLayerNormFusion",)  # On Zen 5, its kernel takes five times as long as the ops that it replaces.


class OnnxRuntimeBackend(CpuEngineBackend):
    engine = ENGINE

    def precisions(self) -> tuple[str, ...]:
        return PRECISIONS

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.onnx_writer import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(for_timing=True)).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.external.common import onnx_models

        require_precision(settings, PRECISIONS)
        return onnx_models.build_from_graph(graph, partial(_convert, settings, _SLOW_FUSIONS))

    def build_from_file(self, model: ModelSource, settings: Settings) -> Build | None:
        from palmtop.backends.external.common import onnx_models

        require_precision(settings, PRECISIONS)
        return onnx_models.build_from_file(model, partial(_convert, settings, ()))

    def load(self, artifact: Artifact, settings: Settings) -> OnnxRuntimeExecutable:
        return OnnxRuntimeExecutable(artifact, settings)


def _convert(settings: Settings, disabled_optimizers: tuple[str, ...], file: OnnxFile, folder: Path) -> Build:
    """The build refers to the user's own file if it can. Otherwise it holds the model and its external weights."""
    path = file.path
    details = {}
    if settings.precision == "int8":
        from palmtop.backends.external.onnxruntime.quantise import quantise

        path = folder / "int8.onnx"
        with ENGINE.loading():
            details = quantise(file.path, path, external=True)
    elif file.is_permanent:
        return Build({"path": str(path)}, {})
    weights = path.with_name(f"{path.name}.data")
    sections = {MODEL: Section.of_file(path)}
    if weights.exists():
        sections[WEIGHTS] = Section.of_file(weights)
    manifest = {"details": details, "weights_name": weights.name, "disabled_optimizers": disabled_optimizers}
    return Build(manifest, sections)
