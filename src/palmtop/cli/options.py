"""The flags that commands share. One that is not given arrives as None, for a preset or a saved file to fill."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from palmtop.errors import SettingsError
from palmtop.options import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_MODEL,
    DEFAULT_SEQ_LENGTH,
    MEMORY_BUDGETS_MB,
    PLATFORMS,
    parse_options,
    parse_shapes,
)
from palmtop.reports.kinds import COMMON_FORMATS

Command = TypeVar("Command", bound=Callable[..., Any])

DEVICES = "local|adb:SERIAL|ssh:HOST"
POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(min=0, min_open=True)


class _Plain(click.Option):
    def get_help_extra(self, ctx: click.Context) -> Any:
        """Without click's `[default: (128); x>=1]`."""
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra | {"default": self.show_default} if isinstance(self.show_default, str) else extra


option = partial(click.option, cls=_Plain)


def _known_name(context: click.Context, flag: click.Parameter, name: str | None) -> str | None:
    """Refuse a mistyped name. A real one that cannot run is refused later, with the reason."""
    from palmtop.backends.registry import backend_names
    from palmtop.backends.settings import PRECISIONS, PRESETS

    names = {"backend": [*backend_names(), "auto"], "precision": PRECISIONS, "preset": PRESETS}[str(flag.name)]
    return None if name is None else click.Choice(names).convert(name, flag, context)


def _well_formed(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...] | None:
    try:
        (parse_shapes if flag.name == "shape" else parse_options)(texts)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None
    return texts or None


_OPTIONS = {
    "model": option(
        "-m",
        "--model",
        metavar="MODEL",
        show_default=DEFAULT_MODEL,
        help="A Hugging Face name, a model folder or an .onnx file.",
    ),
    "platform": option(
        "-p",
        "--platform",
        type=click.Choice(PLATFORMS),
        show_default="generic",
        help=f"The target, with a memory budget of {', '.join(map(str, MEMORY_BUDGETS_MB.values()))} MB.",
    ),
    "backend": option(
        "-b",
        "--backend",
        callback=_known_name,
        metavar="NAME",
        show_default="cpu; wasm on the web",
        help="What runs it. `palmtop devices` lists them.",
    ),
    "device": option("--device", metavar=DEVICES, help="Where it runs: here, or the one phone with -p android."),
    "accelerator": option("--accelerator", metavar="cpu|gpu|npu|NAME", help="For a backend that has a choice."),
    "option": option(
        "--option", multiple=True, callback=_well_formed, metavar="NAME=VALUE", help="One of the backend's own."
    ),
    "precision": option(
        "--precision",
        callback=_known_name,
        metavar="[fp32|fp16|bf16|int8|int4|auto]",
        show_default="fp32",
        help="Below fp32, agreement with fp32 is measured too.",
    ),
    "threads": option(
        "--threads", type=POSITIVE, metavar="N", show_default="the fast cores", help="Threads to run on."
    ),
    "batch_size": option(
        "--batch-size", type=POSITIVE, metavar="N", show_default=str(DEFAULT_BATCH_SIZE), help="Rows a run."
    ),
    "seq_length": option(
        "--seq-length", type=POSITIVE, metavar="N", show_default=str(DEFAULT_SEQ_LENGTH), help="Tokens a row."
    ),
    "shape": option(
        "--shape", multiple=True, callback=_well_formed, metavar="NAME=1x3x224x224", help="One input's shape."
    ),
    "inputs": option(
        "--inputs",
        metavar="PATH",
        help="Texts (one a line, or CSV or JSON, as in queries.csv:COLUMN), a folder of photographs, or an .npz.",
    ),
    "metric": option("--metric", metavar="MODULE:FUNCTION", help="Your own measure of agreement, added to the gate."),
    "config": option("--config", metavar="FILE", help="Settings that tune saved. A flag wins over them."),
    "preset": option(
        "--preset",
        callback=_known_name,
        metavar="[performance|balanced|low-power|low-memory]",
        help="Precision and threads for a purpose. A flag wins over it.",
    ),
    "no_fuse": option("--no-fuse", is_flag=True, default=None, help="Keep pointwise operations apart."),
    "no_optimize": option("--no-optimize", is_flag=True, default=None, help="Run the graph as it was imported."),
    "max_memory": option(
        "--max-memory", type=POSITIVE, metavar="MB", show_default="the platform's", help="The memory budget."
    ),
}

SETTING = (
    "model", "platform", "backend", "accelerator", "option", "precision", "threads", "inputs", "metric", "config",
    "preset", "no_fuse", "no_optimize",
)  # fmt: skip
SIZES = ("batch_size", "seq_length", "shape")


def shared(*names: str) -> Callable[[Command], Command]:
    """Give a command these options. `profiling.request.make_request` takes those of `SETTING` and `SIZES`."""

    def decorate(command: Command) -> Command:
        for name in reversed(_OPTIONS):
            if name in names:
                command = _OPTIONS[name](command)
        return command

    return decorate


def output(default: str | None = None, formats: tuple[str, ...] = COMMON_FORMATS) -> Callable[[Command], Command]:
    """`default` is only shown: see `output.destination`."""
    path = option(
        "-o", "--output", metavar="PATH", show_default=default or False, help="The file to save, or - for stdout."
    )
    kind = option("-f", "--format", type=click.Choice(formats), help="By default, the output's suffix.")
    return lambda command: path(kind(command))
