"""`palmtop devices`."""

import click

from palmtop.cli import options
from palmtop.cli.output import or_stdout, present, saved_to
from palmtop.reports.kinds import FORMATS


@click.command()
@click.option("--device", metavar=options.DEVICES, help="Describe this one rather than this machine.")
@options.output(None, FORMATS[:-1])
def devices(device: str | None, output: str | None, format: str | None) -> None:
    """Describe this machine, its backends and its attached phones."""
    from palmtop.commands.devices import devices

    present(devices(device, output=saved_to(output), format=format), or_stdout(output, format), format)
