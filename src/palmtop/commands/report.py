"""`palmtop.report`."""

import os
from typing import Any

from pydantic import BaseModel

from palmtop.commands.protected_files import ProtectedFiles
from palmtop.commands.saving import run_and_save
from palmtop.reports.kinds import kind_of
from palmtop.reports.reading import read_report


def report(
    saved: str | os.PathLike[str] | BaseModel,
    *,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
) -> Any:
    """Open a JSON report, or take what a command returned, and write it to `output` as JSON, HTML, CSV or a trace.

    Returns the record: a `Report` for a profile.
    """
    record = saved if isinstance(saved, BaseModel) else read_report(saved)
    return run_and_save(
        lambda: record, kind_of(record), output, format, ProtectedFiles(reports={"the saved report": saved})
    )
