"""LiteRT, for a .tflite file as it is."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.backends.cache import Build
from palmtop.backends.external.common import on_cpu
from palmtop.backends.external.litert.runtime import ENGINE, LiteRtExecutable
from palmtop.errors import ModelError, UnsupportedError
from palmtop.importers.names import locate

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node
    from palmtop.importers import ModelSource

_ONLY_FILES = "The litert backend runs only .tflite files. Convert the model with litert-torch, or use another backend."

offer, fingerprint = partial(on_cpu.offer, ENGINE, ("fp32",)), partial(on_cpu.fingerprint, ENGINE)
probing = on_cpu.probing
load = LiteRtExecutable


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    raise UnsupportedError(_ONLY_FILES)


def build(graph: Graph, settings: Settings) -> Build:
    raise UnsupportedError(_ONLY_FILES)


def adopt(model: ModelSource, settings: Settings) -> Build:
    from palmtop.backends.external.litert.reading import describe
    from palmtop.importers.files import is_litert

    path = locate(model) if isinstance(model, str | os.PathLike) else None
    if not isinstance(path, Path) or os.path.isdir(path):  # noqa: PTH112 (Path's raises without permission)
        raise UnsupportedError(_ONLY_FILES)
    if not is_litert(path):
        if path.suffix.lower() != ".tflite":
            raise UnsupportedError(_ONLY_FILES)
        raise ModelError(f"{path} is not a LiteRT file, whatever its name says. Download or convert it again.")
    if settings.precision != "fp32":
        raise UnsupportedError(
            "LiteRT runs a file in the precision that it was converted to, and the report says which. "
            "Leave out --precision."
        )
    ENGINE.refuse_switches(settings)
    try:
        return Build(describe(path), {})
    except (UnsupportedError, ModelError):
        raise
    except Exception:  # a flatbuffer's reader follows whatever offsets it finds
        raise ModelError(f"{path} is cut short or damaged. Download or convert it again.") from None
