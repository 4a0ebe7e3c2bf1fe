"""The `palmtop` command. It turns flags into calls of `palmtop.commands`, and errors into messages."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from palmtop.cli.output import writing_stdout
from palmtop.errors import NO_MEMORY, PalmtopError

_INTERRUPTED = 130  # What a shell reports for a command that SIGINT ended.
_NAMES = ("profile", "tune", "compare", "bench", "inspect", "export", "devices", "report")


class _Commands(click.Group):
    """Imports a command only when it is needed, from the module that has its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        if help_option := command.get_help_option(ctx):
            help_option.callback = _print_help
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_as_messages(ctx), writing_stdout():  # --help and --version are printed here.
            return super().parse_args(ctx, args)
        raise click.exceptions.Exit  # This is reached only if the reader of stdout closed the pipe.

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_messages(ctx):
            return super().invoke(ctx)


def _print_help(ctx: click.Context, flag: click.Parameter, is_asked: bool) -> None:
    """Replaces click's own callback for `--help`, so that a closed or full stdout is handled."""
    if is_asked and not ctx.resilient_parsing:
        with writing_stdout():
            click.echo(ctx.get_help())
        ctx.exit()


@contextmanager
def _errors_as_messages(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except PalmtopError as error:
        raise click.ClickException(str(error)) from None
    except MemoryError:
        raise click.ClickException(NO_MEMORY) from None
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
