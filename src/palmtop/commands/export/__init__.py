"""`palmtop.export`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from palmtop.commands.export.making import export_model
from palmtop.commands.guarding import guarded
from palmtop.commands.protected_files import ProtectedFiles
from palmtop.errors import SettingsError
from palmtop.exporting.folder import ExportFolder
from palmtop.exporting.targets import find_target
from palmtop.flags import Flags
from palmtop.inputs.own_inputs import explaining_own_inputs
from palmtop.machines.process import Progress
from palmtop.options import PLATFORMS, silent
from palmtop.profiling.request import UserRequest, make_request, read_config
from palmtop.records.export import Export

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
    progress = progress or silent
    flags["platform"] = target if target in PLATFORMS else "generic"
    tuned = read_config(model, flags)
    is_tuned_for_another = flags.get("backend") is None and tuned.get("backend") not in (None, *backends)
    if is_tuned_for_another or (flags.get("backend") or tuned.get("backend")) is None:
        flags["backend"] = "cpu" if "cpu" in backends else backends[0]
    request = make_request(model, **flags)
    if is_tuned_for_another:
        request = _without_tuned_backend(request, tuned, target, progress)
    if request.settings.backend not in backends:
        raise SettingsError(f"--target {target} cannot use -b {request.settings.backend}. Use: {', '.join(backends)}.")
    folder = ExportFolder(output)
    folder.check_apart_from(ProtectedFiles(request).first_among)
    with guarded(), explaining_own_inputs(request.inputs):
        return export_model(request, target, folder, name, not no_check, progress)


def _without_tuned_backend(
    request: UserRequest, tuned: Mapping[str, Any], target: str, progress: Progress
) -> UserRequest:
    """Tell the user which of the config's settings are dropped with its backend, and drop its threads too."""
    dropped = [f"-b {tuned['backend']}"]
    if "accelerator" in tuned:
        dropped.append(f"--accelerator {tuned['accelerator']}")
    dropped += [f"--option {name}={value}" for name, value in tuned.get("option", {}).items()]
    if "threads" in tuned and not request.given & {"threads", "preset"}:
        dropped.append(f"--threads {tuned['threads']}")
        request = request._replace(has_threads=False)
    progress(
        f"The config was tuned for a backend that --target {target} lacks, so the export uses "
        f"{request.settings.backend} and leaves out the config's {' '.join(dropped)}."
    )
    return request
