"""`-b litert`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.backends.cache import Artifact, Build
from palmtop.backends.external.common.backend import CpuEngineBackend
from palmtop.backends.external.litert.runtime import ENGINE, LiteRtExecutable
from palmtop.errors import ModelError, UnsupportedError
from palmtop.importers.names import locate

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.importers import ModelSource

_ONLY_FILES = "The litert backend runs only .tflite files. Convert the model with litert-torch, or use another backend."


class LiteRtBackend(CpuEngineBackend):
    engine = ENGINE

    def precisions(self) -> tuple[str, ...]:
        return ("fp32",)

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        raise UnsupportedError(_ONLY_FILES)

    def build(self, graph: Graph, settings: Settings) -> Build:
        raise UnsupportedError(_ONLY_FILES)

    def build_from_file(self, model: ModelSource, settings: Settings) -> Build:
        from palmtop.backends.external.litert.reading import read_manifest

        path = _litert_file(model)
        if settings.precision != "fp32":
            raise UnsupportedError(
                "LiteRT runs a file in the precision that it was converted to, and the report says which. "
                "Leave out --precision."
            )
        ENGINE.require_optimisations_on(settings)
        try:
            return Build(read_manifest(path), {})
        except (UnsupportedError, ModelError):
            raise
        except Exception:  # A FlatBuffers reader follows whatever offsets it finds, so damage can raise anything.
            raise ModelError(f"{path} is cut short or damaged. Download or convert it again.") from None

    def load(self, artifact: Artifact, settings: Settings) -> LiteRtExecutable:
        return LiteRtExecutable(artifact, settings)


def _litert_file(model: ModelSource) -> Path:
    """The path of the model, which must be a LiteRT file."""
    from palmtop.importers.files import is_litert

    path = locate(model) if isinstance(model, str | os.PathLike) else None
    if not isinstance(path, Path) or os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises without permission)
        raise UnsupportedError(_ONLY_FILES)
    if is_litert(path):
        return path
    if path.suffix.lower() == ".tflite":
        raise ModelError(f"{path} is not a LiteRT file, whatever its name says. Download or convert it again.")
    raise UnsupportedError(_ONLY_FILES)
