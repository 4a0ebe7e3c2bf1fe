"""`palmtop report`."""

import json

import click

from palmtop.cli import options
from palmtop.cli.output import destination, present, saved_to, send
from palmtop.reports.kinds import FORMATS


@click.command()
@click.argument("saved", metavar="[SAVED.json]", required=False)
@options.output(formats=FORMATS)
@options.option("--schema", is_flag=True, help="Print the JSON Schema of saved reports.")
def report(saved: str | None, output: str | None, format: str | None, schema: bool) -> None:
    """Show a saved report, or turn it into HTML, CSV or a trace."""
    if schema:
        if saved or output or format:
            raise click.UsageError("--schema takes no report and no other option. Save it with > FILE.")
        from palmtop.reports.schema import schema as describe

        return send(json.dumps(describe(), indent=2).encode() + b"\n")
    if saved is None:
        raise click.UsageError("Name a saved report, such as profiling_report.json.")
    from palmtop.commands.report import report

    return present(report(saved, output=saved_to(output), format=format), destination(output, format), format)
