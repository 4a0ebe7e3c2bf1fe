"""`palmtop inspect`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.output import or_stdout
from palmtop.cli.running import run_and_present
from palmtop.reports.kinds import FORMATS


@click.command()
@options.shared(
    "model", "platform", "backend", "precision", "threads", "config", "no_fuse", "no_optimize", *options.SIZES
)
@click.option("--device", metavar=options.DEVICES, help="Whose caches to plan for, and whose backends to ask.")
@options.output(None, FORMATS[:-1])
def inspect(output: str | None, format: str | None, **flags: Any) -> None:
    """Show a model's ops, costs and plans, and which backends can take it."""
    from palmtop.commands.inspect import inspect

    run_and_present(inspect, or_stdout(output, format), format, **flags)
