"""`palmtop tune`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present
from palmtop.errors import PalmtopError

_STEM = "tuned"


@click.command()
@options.shared()
@options.device
@options.max_memory
@options.option("--deadline", type=options.ABOVE_ZERO, metavar="MS", help="The most that the p95 latency may be.")
@options.output(f"{_STEM}.json")
def tune(**flags: Any) -> None:
    """Find the fastest setting that stays accurate.

    It is saved for the --config of other commands. A backend, precision or thread count that you give is not varied.
    """
    from palmtop.commands.tune import tune

    tuning = run_and_present(tune, stem=_STEM, is_saved=lambda tuning: tuning.settings is not None, **flags)
    if tuning.settings is None:
        raise PalmtopError("No setting qualifies, so none was saved. Loosen what the table says stands in the way.")


# `tune` searches over these three, so their usual defaults do not apply.
for flag in tune.params:
    if isinstance(flag, click.Option) and flag.name in ("backend", "precision", "threads"):
        flag.show_default = "the best"
