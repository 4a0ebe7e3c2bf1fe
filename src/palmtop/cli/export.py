"""`palmtop export`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.output import note, present
from palmtop.exporting.targets import TARGETS


@click.command()
@options.option("--target", type=click.Choice(TARGETS), required=True, help="What to export for.")
@options.option("-o", "--output", metavar="DIR", required=True, help="A new or empty folder, or an earlier export.")
@options.shared(without=("platform",))
@options.option("--name", show_default="the model's", help="What the library and its API are named after.")
@options.option("--no-check", is_flag=True, help="Do not run the export against fp32.")
def export(**flags: Any) -> None:
    """Write a model as a library that an app ships, with no Python."""
    from palmtop.commands.export import export

    present(export(**flags, progress=note))
