"""The `palmtop` command: flags to calls, and errors to messages."""

import io
import sys
from typing import Any

import click

from palmtop.cli.profile import profile
from palmtop.errors import PalmtopError

_INTERRUPTED = 130  # What a shell reports for a command that SIGINT ended.


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PalmtopError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "palmtop",
    cls=_Commands,
    commands=[profile],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="palmtop")
def main() -> None:
    """Compile a neural network and measure how it runs."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal without "±" or "µ" still gets its summary.
