"""Runs a command that measures, and shows its record even if Ctrl-C cut it short."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from palmtop.cli.output import present, saved_to, watching
from palmtop.errors import Interrupted

if TYPE_CHECKING:
    from pydantic import BaseModel

Record = TypeVar("Record", bound="BaseModel")


def run_and_present(
    command: Callable[..., Record],
    output: str | None,
    format: str | None,
    is_saved: Callable[[Record], bool] = lambda record: True,
    pace: float | None = None,
    **options: Any,
) -> Record:
    """With a `pace` in frames a second, the command is given an `on_frame` that shows them as they come."""

    def show(record: Record) -> Record:
        present(record, output if is_saved(record) else None, format)
        return record

    try:
        with watching(pace) as callbacks:
            record = command(**options, **callbacks, output=saved_to(output), format=format)
        return show(record)
    except Interrupted as interruption:
        show(interruption.record)
        raise
