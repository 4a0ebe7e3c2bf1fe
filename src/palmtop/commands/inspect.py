"""`palmtop.inspect`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from palmtop.commands.inspection import inspect_model
from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.errors import ModelError, SettingsError
from palmtop.flags import Flags
from palmtop.importers.files import is_litert
from palmtop.importers.paths import expand_home
from palmtop.machines.process import Progress
from palmtop.options import silent
from palmtop.profiling.executors.selection import open_executor
from palmtop.profiling.request import make_request
from palmtop.records.inspection import Inspection

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def inspect(
    model: ModelSource | None = None,
    *,
    device: str | None = None,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Inspection:
    """Describe a model's inputs, ops and costs, its memory plan, and which backends can run it. Nothing is timed.

    The arguments are those of `palmtop.profile`. The plan is made for the caches of `device`, or with no device for
    those that are typical of the platform.
    """
    if flags.get("inputs") is not None:
        raise SettingsError("inspect times nothing, so it takes no inputs. Give batch_size, seq_length or shape.")
    request = make_request(model, **flags)
    if "auto" in (request.settings.precision, request.settings.backend):
        flag = "--precision" if request.settings.precision == "auto" else "--backend"
        raise SettingsError(f"auto has to time the model, and inspect times nothing. Name a fixed {flag}.")
    if _is_litert_file(request.model):
        raise ModelError(
            f"{request.model} is a LiteRT file, whose ops inspect cannot read. Inspect the safetensors or ONNX model "
            "that it was made from. `palmtop profile` can time the file itself."
        )

    def work() -> Inspection:
        with open_executor(device, request.platform, request.settings.backend) as executor:
            return inspect_model(request, executor, progress or silent)

    return run_and_save(work, "inspect", output, format, ProtectedFiles(request))


def _is_litert_file(model: ModelSource) -> bool:
    if not isinstance(model, str | os.PathLike):
        return False
    path = expand_home(model)
    return os.path.isfile(path) and is_litert(path)  # noqa: PTH113 (`Path.is_file` raises without permission)
