"""`palmtop inspect`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present


@click.command()
@options.shared(without=("inputs", "metric", "preset"))
@options.option("--device", metavar=options.DEVICES, help="Whose caches to plan for, and whose backends to ask.")
@options.output()
def inspect(**flags: Any) -> None:
    """Show a model's ops and costs, and which backends take it."""
    from palmtop.commands.inspect import inspect

    run_and_present(inspect, **flags)
