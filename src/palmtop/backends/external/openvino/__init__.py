"""OpenVINO on its CPU plugin, set for latency."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from palmtop.backends.backend import require_precision
from palmtop.backends.cache import Build, Section
from palmtop.backends.external.common import on_cpu
from palmtop.backends.external.openvino.library import ENGINE, import_openvino, precisions
from palmtop.backends.external.openvino.runtime import MODEL, WEIGHTS, Request

if TYPE_CHECKING:
    from pathlib import Path

    from palmtop.backends.backend import Capabilities
    from palmtop.backends.external.common.onnx_models import OnnxFile
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.importers import ModelSource

fingerprint = partial(on_cpu.fingerprint, ENGINE)
probing = on_cpu.probing
load = Request


def offer() -> Capabilities:
    return on_cpu.offer(ENGINE, precisions())


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    return {}  # every op has a form in ONNX


def adopt(model: ModelSource, settings: Settings) -> Build | None:
    from palmtop.backends.external.common import onnx_models

    _check(settings)
    return onnx_models.adopt(model, _stage)


def build(graph: Graph, settings: Settings) -> Build:
    from palmtop.backends.external.common import onnx_models

    _check(settings)
    return onnx_models.build(graph, _stage)


def _check(settings: Settings) -> None:
    require_precision(settings, precisions())
    ENGINE.refuse_switches(settings)


def _stage(file: OnnxFile, folder: Path) -> Build:
    """A model that palmtop wrote is kept in OpenVINO's own format, whose weights it maps."""
    if file.lasts:
        return Build({"path": str(file.path)}, {})
    openvino = import_openvino()
    with ENGINE.loading():
        openvino.save_model(openvino.Core().read_model(file.path), folder / "model.xml", compress_to_fp16=False)
    return Build({}, {MODEL: Section.of_file(folder / "model.xml"), WEIGHTS: Section.of_file(folder / "model.bin")})
