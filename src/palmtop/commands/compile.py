"""`palmtop.compile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

# At the end of a longer chain of imports, NumPy takes 8 ms more: its calls keep crossing the end of a block of
# CPython's frame stack, which is then mapped and unmapped each time.
import numpy  # noqa: F401

from palmtop.commands.guarding import guarded
from palmtop.compiler import Compilation, Job
from palmtop.flags import SettingFlags
from palmtop.options import silent
from palmtop.profiling.request import UserRequest, make_request

if TYPE_CHECKING:
    from palmtop.backends.model import Model
    from palmtop.backends.settings import Settings
    from palmtop.importers import ModelSource


def compile(
    model: ModelSource | None = None, *, progress: Callable[[str], None] | None = None, **flags: Unpack[SettingFlags]
) -> Model:
    """Compile a Hugging Face name, a model folder, an `.onnx` file or an `onnx.ModelProto`.

    The result is cached on disk, so a second call neither reads the model nor compiles. `threads` defaults to the
    fast cores that this process may use. `progress` is told as each slow stage begins.

    `precision="auto"` finds the fastest mix of precisions that stays accurate on `inputs`, and describes it in the
    model's `choice`. They are a file of texts (lines, CSV or JSON), a folder of photographs, an `.npz`, or a list of
    dicts of arrays. No other precision reads them. `metric` adds the user's own measure to the gate for `auto`.

    The other arguments are `backend`, `accelerator`, `option`, `platform`, `config` (a file that `tune` saved),
    `preset`, `no_fuse` and `no_optimize`.
    """
    request = make_request(model, **flags)
    progress = progress or silent
    with guarded():
        settings = _with_fastest_backend(request, progress) if request.settings.backend == "auto" else request.settings
        return Compilation(Job(request.model, settings, request.dataset, request.metrics), progress).load()


def _with_fastest_backend(request: UserRequest, progress: Callable[[str], None]) -> Settings:
    """Resolve `-b auto` by timing each backend on this machine."""
    from palmtop.profiling.executors.executor import LOCAL
    from palmtop.profiling.executors.session import open_session
    from palmtop.profiling.tuning.search import settle_choices

    with open_session(request, LOCAL, progress) as session:
        return settle_choices(session).job.settings
