"""What the commands that measure have in common: a file that is checked first, and written even after Ctrl-C."""

import os
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import BaseModel

from palmtop.errors import Interrupted
from palmtop.reports.files import ReportFile
from palmtop.reports.kinds import check_format

Record = TypeVar("Record", bound=BaseModel)


def silent(message: str) -> None:
    """The default `progress`."""


def run_and_save(
    work: Callable[[], Record],
    kind: str,
    output: str | os.PathLike[str] | None,
    format: str | None,
    reads: Mapping[str, object],
    is_worth_saving: Callable[[Record], bool] = lambda record: True,
) -> Record:
    """`reads` are what the work reads, by role. None of them is ever replaced."""
    if format is not None:
        check_format(format, kind)
    if output is None:
        return work()
    file = ReportFile(output, format, kind)
    for role, source in reads.items():
        file.check_apart_from(source, role)
    record = None
    try:
        return (record := work())
    except Interrupted as interruption:
        record = interruption.record
        raise
    finally:
        if record is not None and is_worth_saving(record):
            file.write(record)
