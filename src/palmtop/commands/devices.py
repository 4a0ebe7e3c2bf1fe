"""`palmtop.devices`."""

import os

from palmtop.commands.saving import run_and_save, silent
from palmtop.machines.process import Progress
from palmtop.profiling.inventory import Devices
from palmtop.profiling.survey import survey


def devices(
    device: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
) -> Devices:
    """Describe this machine, its backends and its attached phones, or the device `adb:SERIAL` or `ssh:HOST`."""
    return run_and_save(lambda: survey(device, progress or silent), "devices", output, format, reads={})
