"""`palmtop compare`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present
from palmtop.errors import PalmtopError
from palmtop.options import COMPARE_SECONDS


@click.command()
@click.argument("first")
@click.argument("second")
@options.shared()
@options.device
@options.option(
    "--duration",
    type=options.ABOVE_ZERO,
    metavar="SECONDS",
    default=COMPARE_SECONDS,
    help="Stop then, after 4 rounds.",
)
@options.option(
    "--fail-if-slower", type=click.FloatRange(min=0), metavar="PERCENT", help="Exit with 1 if it is slower by more."
)
@options.option("--fail-if-different", is_flag=True, help="Exit with 1 if its outputs fail the gate against FIRST's.")
@options.output()
def compare(**flags: Any) -> None:
    """Say whether SECOND is faster or slower than FIRST.

    Both are saved reports, or both are settings, which then take turns. The options apply to both settings.

    \b
      palmtop compare before.json after.json
      palmtop compare precision=fp32 precision=int8,threads=1 -m model.onnx
      palmtop compare model=old.onnx tuned.json
    """
    from palmtop.commands.compare import compare

    comparison = run_and_present(compare, **flags)
    if comparison.fail_if_different and comparison.differences:
        raise PalmtopError(f"Its outputs fail the gate against the first's: {'; '.join(comparison.differences)}.")
    if comparison.too_slow:
        raise PalmtopError(f"It is {comparison.ratio - 1:.1%} slower, and {comparison.fail_if_slower:g}% is allowed.")
