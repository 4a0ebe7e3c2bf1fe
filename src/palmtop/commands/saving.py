"""Saves a command's record. The path is checked before the work, and written even after Ctrl-C or an error."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from palmtop.commands.guarding import guarded
from palmtop.commands.protected_files import ProtectedFiles
from palmtop.errors import Interrupted, NotSavedError, PalmtopError, cut_short
from palmtop.reports.files import ReportFile
from palmtop.reports.kinds import check_format

Record = TypeVar("Record", bound=BaseModel)


def run_and_save(
    work: Callable[[], Record],
    kind: str,
    output: str | os.PathLike[str] | None,
    format: str | None,
    protected: ProtectedFiles,
    is_worth_saving: Callable[[Record], bool] = lambda record: True,
) -> Record:
    """Do the work, save its record to `output` if that is given, and return the record.

    `kind` is the kind of record, which decides the formats allowed. No `protected` file is ever replaced.
    """
    work = guarded()(work)
    if format is not None:
        check_format(format, kind)
    if output is None:
        return work()
    file = ReportFile(output, format, kind)
    file.check_apart_from(partial(protected.first_among, with_models=not file.is_earlier_report()))

    def save(record: Record | None) -> None:
        try:
            if record is not None and is_worth_saving(record):
                file.write(record)
        except PalmtopError as error:
            raise cut_short(NotSavedError(str(error)), record) from None

    try:
        record = work()
    except (Interrupted, PalmtopError) as stop:
        save(stop.record)
        raise
    save(record)
    return record
