"""The `palmtop` command: flags to calls, and errors to messages."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from palmtop.errors import PalmtopError

_INTERRUPTED = 130  # What a shell reports for a command that SIGINT ended.
_NAMES = ("profile", "tune", "compare", "bench", "inspect", "export", "devices", "report")


class _Commands(click.Group):
    """Each command is in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PalmtopError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("There is not enough memory. Try a smaller model or smaller inputs.") from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "palmtop",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="palmtop")
def main() -> None:
    """Compile a neural network and measure how it runs."""
    if sys.platform == "win32":
        raise click.ClickException("palmtop does not run on Windows itself. Install it inside WSL.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal without "±" or "µ" still gets its summary.
