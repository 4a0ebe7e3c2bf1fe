"""Runs a command that measures, and shows its record even if Ctrl-C or an error cut it short."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from palmtop.cli.output import destination, present, saved_to, watching
from palmtop.errors import Interrupted, NotSavedError, PalmtopError
from palmtop.machines.interrupts import take_repeat

if TYPE_CHECKING:
    from pydantic import BaseModel

Record = TypeVar("Record", bound="BaseModel")

SECONDS_TO_SAVE = 5.0


def run_and_present(
    command: Callable[..., Record],
    output: str | None,
    format: str | None,
    stem: str | None = None,
    is_saved: Callable[[Record], bool] = lambda record: True,
    pace: float | None = None,
    **options: Any,
) -> Record:
    """Call a command's function, and print its record, or the part of it that an interruption left.

    `stem` names the default output file. `is_saved` says whether the command writes such a record to a file. With a
    `pace` in frames a second, the command gets an `on_frame` callback that shows them live.
    """
    output = destination(output, format, stem)

    def show(record: Record, was_written: bool = True) -> Record:
        is_missing = saved_to(output) and not (was_written and is_saved(record))
        present(record, None if is_missing else output, format)
        return record

    try:
        with _one_interruption(), watching(pace) as callbacks:
            record = command(**options, **callbacks, output=saved_to(output), format=format)
    except (Interrupted, PalmtopError) as stop:
        if stop.record is not None:
            show(stop.record, was_written=not isinstance(stop, NotSavedError))
        raise
    return show(record)


@contextmanager
def _one_interruption() -> Iterator[None]:
    """Ignore a second Ctrl-C that comes soon after the first, since it would lose the record that is being saved."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if take_repeat() or time.monotonic() - last > SECONDS_TO_SAVE:
            last = time.monotonic()
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # A background job ignores SIGINT.
        yield
        return
    take_repeat()  # Any earlier one went to another handler.
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
