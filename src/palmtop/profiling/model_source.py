"""Names the model that a user gave, and makes it reachable from another process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from palmtop.errors import ModelError
from palmtop.importers.paths import printable
from palmtop.machines.drafts import draft_folder

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def model_name(model: ModelSource) -> str:
    """What reports and messages call the model."""
    if isinstance(model, str | os.PathLike):
        return printable(model)
    import onnx

    if not isinstance(model, onnx.ModelProto):
        raise ModelError(f"A model is a name, a path or an onnx.ModelProto, not a {type(model).__name__}.")
    return model.graph.name or "ONNX model"


@contextmanager
def outside_this_process(model: ModelSource) -> Iterator[tuple[str, str]]:
    """Yield the model's name, and the path or Hugging Face name by which another process can open it.

    A `ModelProto` is saved to a temporary file, and so is measured just as its file would be.
    """
    name = model_name(model)
    if isinstance(model, str | os.PathLike):
        yield name, os.fspath(model)
        return
    import onnx

    with draft_folder() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        yield name, str(path)
