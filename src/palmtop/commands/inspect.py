"""`palmtop.inspect`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from palmtop.commands.reading import Reads
from palmtop.commands.saving import run_and_save
from palmtop.errors import SettingsError
from palmtop.machines.process import Progress
from palmtop.profiling.inspection import inspect_model
from palmtop.profiling.inventory import Inspection
from palmtop.profiling.options import silent
from palmtop.profiling.request import Flags, make_request
from palmtop.profiling.stations import open_station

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
    """A model's inputs, ops and costs, its memory and cache plan, and which backends take it. Nothing is timed.

    The arguments are those of `palmtop.profile`. The plan is for the caches of the device, or with none for those
    usual on the platform.
    """
    if flags.get("inputs") is not None:
        raise SettingsError("inspect times nothing, so it takes no inputs. Give batch_size, seq_length or shape.")
    request = make_request(model, **flags)

    def work() -> Inspection:
        with open_station(device, request.platform, request.settings.backend) as station:
            return inspect_model(request, station, progress or silent)

    return run_and_save(work, "inspect", output, format, Reads(request))
