"""How a command shows its record: the summary on stdout, and progress on stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from palmtop.errors import SettingsError
from palmtop.reports.kinds import kind_of, render

if TYPE_CHECKING:
    from pydantic import BaseModel

_STDOUT = ("-", "/dev/stdout")


def note(message: str) -> None:
    """Print a progress message. A full or closed stderr is ignored, since it is not worth losing a measurement for."""
    with suppress(OSError):
        click.secho(message, err=True, dim=True)


@contextmanager
def watching(fps: float | None) -> Iterator[dict[str, Callable[..., None]]]:
    """Yield a command's callbacks by keyword. With `fps`, they include a live view, which closes for each message."""
    if fps is None:
        yield {"progress": note}
        return
    from rich.console import Console

    from palmtop.reports.live import LiveView

    with closing(LiveView(fps, Console(stderr=True), note)) as view:

        def progress(message: str) -> None:
            view.close()
            note(message)

        yield {"progress": progress, "on_frame": view}


def destination(output: str | None, format: str | None, stem: str | None = None) -> str | None:
    """Where the record goes: to `output` if that is given, and otherwise to the default file that `stem` names.

    A command with no default file sends the record to stdout if a format was named, and otherwise saves nothing.
    """
    if output is not None:
        return output
    if stem:
        return f"{stem}.{format or 'json'}"
    return _STDOUT[0] if format else None


def saved_to(output: str | None) -> str | None:
    """The path to pass to a command's function. It is None for stdout, which `present` writes."""
    return None if output in _STDOUT else output


def present(record: BaseModel, output: str | None = None, format: str | None = None) -> None:
    """Print the record's summary. If `output` is stdout, the record goes there and the summary goes to stderr."""
    from rich.console import Console

    from palmtop.reports.files import format_of
    from palmtop.reports.terminal import summary

    console = Console(soft_wrap=True, stderr=output in _STDOUT)
    text = summary(record, console.width if console.is_terminal else None)
    try:
        with suppress(OSError) if console.stderr else writing_stdout():
            with console.capture() as shown:  # Rich itself would end the process at a broken pipe.
                console.print(text)
            click.echo(shown.get(), nl=False, err=console.stderr, color=True)
    finally:
        if path := saved_to(output):
            is_config = kind_of(record) == "tune" and (format or format_of(path)) == "json"
            note(
                f"Saved {'the setting, for --config,' if is_config else 'the report'} to {click.format_filename(path)}"
            )
    if output in _STDOUT:
        send(render(record, format or "json"))


def send(content: bytes) -> None:
    with writing_stdout():
        click.echo(content, nl=False)


@contextmanager
def writing_stdout() -> Iterator[None]:
    """Handle failures to write to stdout. A reader that closes the pipe early, as `head` does, is not an error."""
    try:
        yield
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
        if not isinstance(error, BrokenPipeError):
            raise SettingsError(f"Cannot write to standard output: {error.strerror}.") from None
