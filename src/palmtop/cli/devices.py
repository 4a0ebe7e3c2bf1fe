"""`palmtop devices`."""

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present


@click.command()
@options.option("--device", metavar=options.DEVICES, help="Describe this one rather than this machine.")
@options.option("--browser", is_flag=True, help="Open the phone's browser too, and ask what it has.")
@options.output()
def devices(device: str | None, browser: bool, output: str | None, format: str | None) -> None:
    """Describe this machine, its backends and its attached phones."""
    from palmtop.commands.devices import devices

    run_and_present(devices, output, format, device=device, browser=browser)
