"""`-b openvino`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from palmtop.backends.backend import require_precision
from palmtop.backends.cache import Artifact, Build, Section
from palmtop.backends.external.common.backend import CpuEngineBackend
from palmtop.backends.external.openvino.library import ENGINE, import_openvino, precisions
from palmtop.backends.external.openvino.runtime import MODEL, WEIGHTS, OpenVinoExecutable

if TYPE_CHECKING:
    from pathlib import Path

    from palmtop.backends.external.common.onnx_models import OnnxFile
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.importers import ModelSource


class OpenVinoBackend(CpuEngineBackend):
    engine = ENGINE

    def precisions(self) -> tuple[str, ...]:
        return precisions()

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.onnx_writer import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(for_timing=True)).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.external.common import onnx_models

        _check_settings(settings)
        return onnx_models.build_from_graph(graph, _convert)

    def build_from_file(self, model: ModelSource, settings: Settings) -> Build | None:
        from palmtop.backends.external.common import onnx_models

        _check_settings(settings)
        return onnx_models.build_from_file(model, _convert)

    def load(self, artifact: Artifact, settings: Settings) -> OpenVinoExecutable:
        return OpenVinoExecutable(artifact, settings)


def _check_settings(settings: Settings) -> None:
    require_precision(settings, precisions())
    ENGINE.require_optimisations_on(settings)


def _convert(file: OnnxFile, folder: Path) -> Build:
    """The build refers to the user's own file if it can. Any other is stored in OpenVINO's format, which it can map."""
    if file.is_permanent:
        return Build({"path": str(file.path)}, {})
    openvino = import_openvino()
    with ENGINE.loading():
        openvino.save_model(openvino.Core().read_model(file.path), folder / "model.xml", compress_to_fp16=False)
    return Build({}, {MODEL: Section.of_file(folder / "model.xml"), WEIGHTS: Section.of_file(folder / "model.bin")})
