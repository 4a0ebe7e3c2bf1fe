"""`palmtop.compare`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.errors import InputError, SettingsError
from palmtop.flags import FLAGS, Flags, Kind, long_form
from palmtop.importers.paths import expand_home, printable
from palmtop.machines.process import Progress
from palmtop.options import COMPARE_SECONDS, MAX_SECONDS, check_amount, silent
from palmtop.profiling.executors.session import open_session
from palmtop.profiling.request import make_request
from palmtop.profiling.tuning.comparison import compare_interleaved, compare_reports
from palmtop.profiling.tuning.sampling import Candidate
from palmtop.profiling.tuning.search import settle_choices
from palmtop.records.comparison import Comparison
from palmtop.records.profile import Report
from palmtop.records.tuning import Tuning
from palmtop.reports.reading import read_report

if TYPE_CHECKING:
    from palmtop.importers import ModelSource

SideSource: TypeAlias = Report | Mapping[str, Any] | str | os.PathLike[str]

_NAMES = "|".join(name.replace("_", "[-_]") for name in ("device", *FLAGS))
"""A pattern for the name of any flag, written with hyphens or with underscores."""


def compare(
    first: SideSource,
    second: SideSource,
    *,
    model: ModelSource | None = None,
    device: str | None = None,
    duration: float = COMPARE_SECONDS,
    fail_if_slower: float | None = None,
    fail_if_different: bool = False,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Comparison:
    """Say whether `second` is faster or slower than `first`, or that it cannot be told, at 99%.

    Both are reports or their files, or both are settings: a dict of `palmtop.profile`'s arguments, the same as
    `"precision=int8,threads=1"`, or a file that `tune` saved. Settings take turns for up to `duration` seconds, and the
    other arguments apply to both. The result is `failed` if it is slower by more than `fail_if_slower` percent,
    or with `fail_if_different` if its outputs fail the accuracy gate against those of `first`.
    """
    check_amount("--duration", duration, maximum=MAX_SECONDS)
    if fail_if_slower not in (None, 0):
        check_amount("--fail-if-slower", fail_if_slower)
    shared = {name: value for name, value in {"model": model, "device": device, **flags}.items() if value is not None}
    sides, labels = zip(*map(_read, (first, second), ("first", "second")), strict=True)
    reports = [side for side in sides if isinstance(side, Report)]
    if len(reports) == 1:
        raise SettingsError("A saved report cannot be compared with a setting. Give two reports, or two settings.")
    if reports and shared:
        raise SettingsError(f"{long_form(next(iter(shared)))} does not apply to saved reports. Leave it out.")
    if reports and fail_if_different:
        raise SettingsError("Saved reports hold no outputs, so --fail-if-different needs two settings or two models.")
    if reports:
        protected = ProtectedFiles(reports={"the first report": first, "the second report": second})
        return run_and_save(
            lambda: compare_reports(reports, labels, fail_if_slower), "compare", output, format, protected
        )

    settings = [shared | side for side in sides]
    devices = [setting.pop("device", None) for setting in settings]
    requests = [make_request(**setting) for setting in settings]
    if requests[1].inputs is requests[0].inputs:  # A pipe cannot be read twice.
        requests[1] = requests[1]._replace(dataset=requests[0].dataset)

    def work() -> Comparison:
        with ExitStack() as stack:
            sessions = [
                stack.enter_context(open_session(request, side_device, progress or silent))
                for request, side_device in zip(requests, devices, strict=True)
            ]
            # Both sides have been checked before either is compiled.
            candidates = [Candidate(session, settle_choices(session)) for session in sessions]
            return compare_interleaved(candidates, labels, duration, fail_if_slower, fail_if_different)

    return run_and_save(work, "compare", output, format, ProtectedFiles(*requests))


def _read(side: SideSource, ordinal: str) -> tuple[Any, str]:
    """Open one side of a comparison. Returns a report or a dict of flags, and the label to show for it."""
    if isinstance(side, Report):
        return side, ordinal
    if isinstance(side, Mapping):
        shown = (f"{name}={value}" for name, value in side.items() if isinstance(value, str | int | os.PathLike))
        return dict(side), ",".join(shown) or ordinal
    if not isinstance(side, str | os.PathLike):
        raise SettingsError(f"The {ordinal} side is a report, a path or a dict, not a {type(side).__name__}.")
    label = printable(side)
    if isinstance(side, str) and not os.path.lexists(expand_home(side)) and ("=" in side or re.fullmatch(_NAMES, side)):
        return _parse(side), label
    if hint := _likely_meant(label):
        raise SettingsError(f"{label} is no saved report. To compare settings, write {hint}={label}.")
    record = read_report(side)
    if not isinstance(record, Report | Tuning):
        raise InputError(f"{label} is not the profile of one device, nor a file that tune saved.")
    return record if isinstance(record, Report) else {"config": side}, label


def _likely_meant(word: str) -> str | None:
    """If the user typed a flag's value without its name, return the name."""
    if word.endswith((".onnx", ".tflite")) or os.path.lexists(Path(word, "config.json")):
        return "model"
    if os.path.lexists(word):
        return None
    return next((name for name, flag in FLAGS.items() if flag.choices and word in flag.choices()), None)


def _parse(text: str) -> dict[str, Any]:
    """Read `name=value,name=value`. A comma separates only if a name follows it, so that a path may hold one."""
    settings: dict[str, Any] = {}
    for part in re.split(rf"\s*,\s*(?=[\w-]+=|(?:{_NAMES})\s*(?:,|$))", text.strip()):
        name, equals, value = part.partition("=")
        if not re.fullmatch(_NAMES, name):
            raise SettingsError(f"There is no option called {name!r}. Write a setting as precision=int8,threads=1.")
        name = name.replace("-", "_")
        kind = FLAGS[name].kind if name in FLAGS else Kind.NAME
        if kind is Kind.SWITCH and value.lower() in ("", "true", "false"):
            settings[name] = value.lower() != "false"
        elif kind is Kind.SWITCH or not equals:
            raise SettingsError(f"{part!r} is no setting. Write one as precision=int8,threads=1,no-fuse.")
        elif kind is Kind.PAIRS:
            settings.setdefault(name, []).append(value)
        else:
            settings[name] = value
            with suppress(ValueError):  # The option's own check then names the fault.
                settings[name] = int(value) if kind is Kind.COUNT else value
    return settings
