"""Runs a command that measures, and shows its record even if Ctrl-C or an error cut it short."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from palmtop.cli.output import destination, present, saved_to, watching
from palmtop.errors import Interrupted, NotSavedError, PalmtopError

if TYPE_CHECKING:
    from pydantic import BaseModel

Record = TypeVar("Record", bound="BaseModel")


def run_and_present(
    command: Callable[..., Record],
    output: str | None,
    format: str | None,
    stem: str | None = None,
    is_saved: Callable[[Record], bool] = lambda record: True,
    pace: float | None = None,
    **options: Any,
) -> Record:
    """`stem` names the default file. With a `pace` in frames a second, the command gets an `on_frame` to show them."""
    output = destination(output, format, stem)

    def show(record: Record, was_written: bool = True) -> Record:
        is_missing = saved_to(output) and not (was_written and is_saved(record))
        present(record, None if is_missing else output, format)
        return record

    try:
        with watching(pace) as callbacks:
            record = command(**options, **callbacks, output=saved_to(output), format=format)
    except (Interrupted, PalmtopError) as stop:
        if stop.record is not None:
            show(stop.record, was_written=not isinstance(stop, NotSavedError))
        raise
    return show(record)
