"""Runs a command that measures, and shows its record even if Ctrl-C cut it short."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from palmtop.cli.output import note, present, saved_to
from palmtop.errors import Interrupted

if TYPE_CHECKING:
    from pydantic import BaseModel

Record = TypeVar("Record", bound="BaseModel")


def run_and_present(
    command: Callable[..., Record],
    output: str | None,
    format: str | None,
    is_saved: Callable[[Record], bool] = lambda record: True,
    **options: Any,
) -> Record:
    def show(record: Record) -> Record:
        present(record, output if is_saved(record) else None, format)
        return record

    try:
        return show(command(**options, output=saved_to(output), format=format, progress=note))
    except Interrupted as interruption:
        show(interruption.record)
        raise
