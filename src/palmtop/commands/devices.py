"""`palmtop.devices`."""

import os

from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.commands.survey import survey
from palmtop.machines.process import Progress
from palmtop.options import silent
from palmtop.records.devices import Devices


def devices(
    device: str | None = None,
    *,
    browser: bool = False,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
) -> Devices:
    """Describe this machine, its backends and its attached phones, or the device `adb:SERIAL` or `ssh:HOST`.

    This machine's browser is always asked what it has, and a phone's only with `browser`.
    """
    return run_and_save(
        lambda: survey(device, progress or silent, browser), "devices", output, format, ProtectedFiles()
    )
