"""`palmtop.tune`."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from palmtop.accuracy.agreement import GATE_INPUTS
from palmtop.backends.settings import Settings
from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.errors import DeviceError, SettingsError, cut_short
from palmtop.flags import Flags
from palmtop.importers.names import locate
from palmtop.importers.paths import split_column
from palmtop.machines.process import Progress
from palmtop.options import ProfileOptions, check_amount, silent
from palmtop.profiling.executors.session import ProfilingSession, open_session
from palmtop.profiling.request import UserRequest, make_request
from palmtop.profiling.tuning.search import Search, backends_to_try
from palmtop.records.tuning import TunedSettings, Tuning

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def tune(
    model: ModelSource | None = None,
    *,
    device: str | None = None,
    max_memory: int | None = None,
    deadline: float | None = None,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Tuning:
    """Find the fastest backend, precision and threads inside the gate, the memory budget and a deadline in ms.

    It takes the arguments of `palmtop.profile`, and does not vary one that is given. If no setting qualifies, the
    result's `settings` is None and nothing is saved. `config=output` then gives the setting to any other command.
    """
    request = make_request(model, **flags)
    if not isinstance(device, str | None):
        raise SettingsError("The best setting differs between devices, so tune takes one. Call it once for each.")
    budget_mb = ProfileOptions(max_memory=max_memory).checked().budget_mb(request.platform)
    if deadline is not None:
        check_amount("--deadline", deadline)

    def work() -> Tuning:
        with open_session(request, device, progress or silent) as session:
            search = Search(session, budget_mb, deadline)
            try:
                _search(search, session)
            except (KeyboardInterrupt, DeviceError) as stop:
                if not search.ranked():
                    raise
                raise cut_short(stop, _record(request, session, search, interrupted=True)) from None
            return _record(request, session, search, interrupted=False)

    return run_and_save(
        work, "tune", output, format, ProtectedFiles(request), lambda tuning: tuning.settings is not None
    )


def _search(search: Search, session: ProfilingSession) -> None:
    """Search over the backends, precisions and threads that the user did not fix."""
    settings = session.settings
    given = session.request.given
    is_named = settings.backend != "auto" and bool(given & {"backend", "accelerator", "option"})
    keeps_one_thread = settings.preset in ("low-power", "low-memory") and search.goal != "energy"
    search.run(
        [settings.backend] if is_named else backends_to_try(session),
        [settings.precision] if "precision" in given else None,
        varies_threads="threads" not in given and not keeps_one_thread,
    )


def _record(request: UserRequest, session: ProfilingSession, search: Search, interrupted: bool) -> Tuning:
    candidates = search.candidates()
    notes = []
    if contention := search.contention_warning():
        notes.append(f"{contention} That favours fewer threads: tune again when they are idle.")
    if not session.can_pass_gate:
        notes.append(f"No precision below fp32 can pass the gate without {GATE_INPUTS} real --inputs.")
    if session.settings.preset == "low-power" and search.goal != "energy":
        notes.append(f"Energy was not measured, so low-power uses one thread: {session.executor.sensors.why_no_energy}")
    settings = None if candidates[0].objections else _saved(request, search.ranked()[0].settings)
    if settings and settings.model is None:
        notes.append("The file does not hold the model. Give it again beside --config.")
    if settings and settings.inputs is None and request.inputs is not None:
        notes.append("The file does not hold the inputs. Give them again beside --config.")
    return Tuning(
        created_at=datetime.now(UTC),
        interrupted=interrupted,
        model_name=session.name,
        settings=settings,
        inputs=session.workload.origin,
        metric=next((metric.name for metric in request.metrics), None),
        measured_on=session.executor.machine,
        goal=search.goal,
        budget_mb=int(search.budget_mb),
        deadline_ms=search.deadline_ms,
        candidates=candidates,
        notes=notes,
    )


def _lasting_path(inputs: object) -> str | None:
    """An absolute path that will find the inputs again, or None for arrays or a pipe.

    A name such as /dev/stdin will mean something else next time, so it is resolved.
    """
    if not isinstance(inputs, str | os.PathLike):
        return None
    path, column = split_column(inputs)
    path = path.absolute()
    path = path.resolve() if path.parts[1:2] in (("dev",), ("proc",)) else path
    if not path.is_file() and not path.is_dir():
        return None
    return f"{path}:{column}" if column else str(path)


def _saved(request: UserRequest, settings: Settings) -> TunedSettings:
    """The settings as `--config` will read them. Paths are absolute, so that the file works from any folder."""
    model = request.model
    if isinstance(model, str | os.PathLike) and isinstance(location := locate(model), Path):
        model = location
    return TunedSettings(
        **settings._asdict(),
        option=dict(settings.options),
        model=str(model) if isinstance(model, str | Path) else None,
        platform=request.platform,
        inputs=_lasting_path(request.inputs),
        batch_size=request.sizes.batch_size,
        seq_length=request.sizes.seq_length,
        shape=dict(request.sizes.shapes),
    )
