"""`palmtop.export`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from palmtop.commands.reading import Reads
from palmtop.errors import SettingsError
from palmtop.exporting.folder import ExportFolder
from palmtop.exporting.target import find_target
from palmtop.machines.process import Progress
from palmtop.profiling.exports.making import export_model
from palmtop.profiling.exports.record import Export
from palmtop.profiling.options import PLATFORMS, silent
from palmtop.profiling.request import Flags, make_request

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def export(
    model: ModelSource | None = None,
    *,
    target: str,
    output: str | os.PathLike[str],
    name: str | None = None,
    no_check: bool = False,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Export:
    """Write what an app ships into the folder `output`, and run it against fp32 if this machine can.

    `name` is what the library, its functions and its class are named after; by default, the model. The sizes and
    `inputs` shape the example and the check, and never limit what the export takes. The other arguments are those of
    `palmtop.compile`. Without `threads`, the export uses the fast cores of whichever device it runs on.
    """
    backends = find_target(target).BACKENDS
    flags["platform"] = target if target in PLATFORMS else "generic"
    if target not in PLATFORMS and "cpu" not in backends and flags.get("backend") is None:
        flags["backend"] = backends[0]
    request = make_request(model, **flags)
    if request.settings.backend not in backends:
        raise SettingsError(f"--target {target} cannot use -b {request.settings.backend}. Use: {', '.join(backends)}.")
    folder = ExportFolder(output)
    folder.check_apart_from(Reads(request).first_among)
    return export_model(request, target, folder, name, not no_check, progress or silent)
