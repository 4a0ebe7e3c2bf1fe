"""`palmtop.inspect`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from palmtop.commands.saving import run_and_save, silent
from palmtop.errors import SettingsError
from palmtop.machines.process import Progress
from palmtop.profiling.inspection import inspect_model
from palmtop.profiling.inventory import Inspection
from palmtop.profiling.request import Flags, make_request

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def inspect(
    model: ModelSource | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Inspection:
    """A model's inputs, ops and costs, its memory and cache plan, and the backends that can take it. Nothing runs.

    The arguments are those of `palmtop.profile`. `platform="android"` or `"ios"` plans for a phone's usual caches.
    """
    if flags.get("inputs") is not None:
        raise SettingsError("inspect runs nothing, so it takes no inputs. Give batch_size, seq_length or shape.")
    request = make_request(model, **flags)
    reads = {"the model": request.model, "the tuned settings": flags.get("config")}
    return run_and_save(lambda: inspect_model(request, progress or silent), "inspect", output, format, reads)
