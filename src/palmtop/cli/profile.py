"""`palmtop profile`. The heavy imports wait until the flags have been read, so that `--help` is quick."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present
from palmtop.errors import PalmtopError
from palmtop.options import DEFAULT_FPS, MODES, ProfileOptions
from palmtop.reports.kinds import FORMATS

_DEFAULTS = ProfileOptions()
_STEM = "profiling_report"


@click.command()
@options.shared()
@options.max_memory
@options.option(
    "--device", multiple=True, metavar=options.DEVICES, help="Where it runs. Repeat it for a table of several."
)
@options.option("--mode", type=click.Choice(MODES), default=_DEFAULTS.mode, help="What to measure.")
@options.option(
    "-i", "--iterations", type=options.POSITIVE, metavar="N", default=_DEFAULTS.iterations, help="Timed runs."
)
@options.option(
    "--warmup", type=click.IntRange(min=0), metavar="N", default=_DEFAULTS.warmup, help="Untimed runs first."
)
@options.option("--duration", type=options.ABOVE_ZERO, metavar="SECONDS", help="Keep timing for at least this long.")
@options.option(
    "--fps", type=options.ABOVE_ZERO, metavar="N", show_default=f"{DEFAULT_FPS:g} in realtime", help="Pace the runs."
)
@options.option(
    "--advice-seconds",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    default=_DEFAULTS.advice_seconds,
    help="The most time to spend trying other settings.",
)
@options.option("--no-advice", is_flag=True, help="Try no other settings.")
@options.output(f"{_STEM}.json", FORMATS)
def profile(device: tuple[str, ...], no_advice: bool, **flags: Any) -> None:
    """Measure a model's latency, memory, energy and accuracy."""
    from palmtop.commands.profile import profile

    if no_advice:
        flags["advice_seconds"] = 0
    flags["device"] = device if len(device) > 1 else next(iter(device), None)
    pace = ProfileOptions(mode=flags["mode"], fps=flags["fps"]).pace
    record = run_and_present(profile, stem=_STEM, pace=pace, **flags)
    if failures := getattr(record, "failures", None):
        raise PalmtopError(f"There is no result from {', '.join(failures)}.")
