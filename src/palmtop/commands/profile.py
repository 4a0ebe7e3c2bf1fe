"""`palmtop.profile`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.flags import Flags
from palmtop.machines.process import Progress
from palmtop.options import ProfileOptions, silent
from palmtop.profiling.executors.session import open_session
from palmtop.profiling.fleet import profile_fleet
from palmtop.profiling.profile import OnFrame, profile_model
from palmtop.profiling.request import make_request
from palmtop.records.profile import Fleet, Report

if TYPE_CHECKING:
    from palmtop.importers import ModelSource

_DEFAULTS = ProfileOptions()


def profile(
    model: ModelSource | None = None,
    *,
    device: str | Sequence[str] | None = None,
    mode: str = _DEFAULTS.mode,
    iterations: int = _DEFAULTS.iterations,
    warmup: int = _DEFAULTS.warmup,
    fps: float | None = None,
    duration: float | None = None,
    max_memory: int | None = None,
    advice_seconds: float = _DEFAULTS.advice_seconds,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
    on_frame: OnFrame | None = None,
    **flags: Unpack[Flags],
) -> Any:
    """Measure a model's latency, memory, energy and agreement with fp32, and try other settings for advice.

    `model` is a Hugging Face name, a folder, an `.onnx` file or an `onnx.ModelProto`. `inputs` is a text file with one
    text a line, a folder of photographs, an `.npz`, or a list of dicts of arrays. `shape` is
    `{"image": (1, 3, 224, 224)}` or `"image=1x3x224x224"`. The other arguments are those of `palmtop.compile`, and
    `batch_size` and `seq_length`. Only a download prints anything, and the report is saved only if `output` is given.

    Returns a `Report`, or for a list of devices a `Fleet` that holds one for each.
    """
    options = ProfileOptions(
        mode=mode,
        iterations=iterations,
        warmup=warmup,
        fps=fps,
        duration=duration,
        max_memory=max_memory,
        advice_seconds=advice_seconds,
    ).checked()
    request = make_request(model, **flags)
    progress = progress or silent

    def work() -> Report | Fleet:
        request.load_inputs()  # once, rather than in each device's thread
        session_on = partial(open_session, request)
        if device is not None and not isinstance(device, str):
            return profile_fleet(session_on, device, options, progress)
        with session_on(device, progress) as session:
            return profile_model(session, options, on_frame)

    kind = "profile" if isinstance(device, str | None) else "fleet"
    return run_and_save(work, kind, output, format, ProtectedFiles(request))
