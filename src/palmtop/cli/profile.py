"""`palmtop profile`. The heavy imports wait until the flags have been read, so that `--help` is quick."""

from typing import Any

import click

from palmtop.cli.output import note, present, saved_to
from palmtop.errors import SettingsError
from palmtop.profiling.options import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_SEQ_LENGTH,
    MEMORY_BUDGETS_MB,
    MODES,
    Options,
    parse_shapes,
)
from palmtop.reports.kinds import FORMATS

_POSITIVE = click.IntRange(min=1)


def _known_name(context: click.Context, option: click.Parameter, name: str) -> str:
    """Refuse a mistyped backend or precision. A real one that cannot run is refused later, with the reason."""
    from palmtop.backends.settings import BACKENDS, PRECISIONS

    return click.Choice(BACKENDS if option.name == "backend" else PRECISIONS).convert(name, option, context)


def _shapes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    try:
        return parse_shapes(texts)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None


@click.command()
@click.option("-m", "--model", default="bert-base", help="A Hugging Face name, a model folder or an .onnx file.")
@click.option(
    "-p",
    "--platform",
    type=click.Choice(list(MEMORY_BUDGETS_MB)),
    default=Options.platform,
    help=f"Sets the memory budget: {', '.join(map(str, MEMORY_BUDGETS_MB.values()))} MB.",
)
@click.option("-b", "--backend", callback=_known_name, metavar="NAME", default="cpu", help="What runs it.")
@click.option("--device", metavar="NAME", default=Options.device, help="Where it runs.")
@click.option(
    "--precision",
    callback=_known_name,
    metavar="[fp32|fp16|bf16|int8|int4|auto]",
    default="fp32",
    help="Below fp32, agreement with fp32 is measured too.",
)
@click.option("--threads", type=_POSITIVE, metavar="N", show_default="the fast cores", help="Threads to run on.")
@click.option("--batch-size", type=_POSITIVE, metavar="N", show_default=str(DEFAULT_BATCH_SIZE), help="Rows a run.")
@click.option("--seq-length", type=_POSITIVE, metavar="N", show_default=str(DEFAULT_SEQ_LENGTH), help="Tokens a row.")
@click.option("--shape", multiple=True, callback=_shapes, metavar="NAME=1x3x224x224", help="One input's shape.")
@click.option("--inputs", metavar="PATH", help="A text file with one text a line, a folder of photographs, or an .npz.")
@click.option("-i", "--iterations", type=_POSITIVE, metavar="N", default=Options.iterations, help="Timed runs.")
@click.option("--warmup", type=click.IntRange(min=0), metavar="N", default=Options.warmup, help="Untimed runs first.")
@click.option("--mode", type=click.Choice(MODES), metavar="NAME", default=Options.mode, help="What to measure.")
@click.option(
    "-o", "--output", metavar="PATH", default="profiling_report.json", help="The report's file, or - for stdout."
)
@click.option("-f", "--format", type=click.Choice(FORMATS), metavar="[json]", help="By default, the output's suffix.")
@click.option("--no-fuse", is_flag=True, help="Keep pointwise operations apart.")
@click.option("--no-optimize", is_flag=True, help="Run the graph as it was imported.")
def profile(output: str, **options: Any) -> None:
    """Measure a model's latency, memory and accuracy."""
    from palmtop import commands

    present(commands.profile(**options, output=saved_to(output), progress=note), output, options["format"])
