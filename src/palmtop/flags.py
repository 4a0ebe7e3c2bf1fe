"""The flags that commands share, each declared once.

A declaration gives the keyword argument's type, and a `Flag` from which the command-line option, the reader of
`--config` files and `compare`'s `name=value` syntax are made. A flag that is named like a field of `Settings` sets
that field. `--help` imports this module, so it imports nothing heavy.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypedDict

from palmtop.backends.settings import PRECISIONS, PRESETS, SWITCHES, Settings, backend_choices
from palmtop.options import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_MODEL,
    DEFAULT_SEQ_LENGTH,
    MEMORY_BUDGETS_MB,
    PLATFORMS,
    parse_options,
    parse_shapes,
)

if TYPE_CHECKING:
    from palmtop.accuracy.metric import MetricSource
    from palmtop.inputs.dataset import InputSource


class Kind(Enum):
    """What a flag's value is when it is written as text."""

    NAME = auto()
    PATH = auto()
    COUNT = auto()  # a whole number, 1 or more
    SWITCH = auto()  # no value: the flag is either given or not
    PAIRS = auto()  # NAME=VALUE, and the flag may be repeated


class Flag(NamedTuple):
    kind: Kind
    help: str
    metavar: str | None = None  # the value's placeholder in `--help`; by default, the choices
    short: str | None = None
    shown_default: str | None = None
    choices: Callable[[], Collection[str]] | None = None  # a function, since backends can be registered later
    parse: Callable[[Sequence[str]], object] | None = None  # raises `SettingsError` for malformed pairs


class SettingFlags(TypedDict, total=False):
    """The keyword arguments of `palmtop.compile`. None means that the flag was not given."""

    platform: Annotated[
        str | None,
        Flag(
            Kind.NAME,
            f"The target, with a memory budget of {', '.join(map(str, MEMORY_BUDGETS_MB.values()))} MB.",
            short="-p",
            shown_default="generic",
            choices=lambda: PLATFORMS,
        ),
    ]
    backend: Annotated[
        str | None,
        Flag(
            Kind.NAME,
            "What runs it. `palmtop devices` lists them.",
            metavar="NAME",
            short="-b",
            shown_default="cpu; wasm on the web",
            choices=backend_choices,
        ),
    ]
    accelerator: Annotated[str | None, Flag(Kind.NAME, "For a backend that has a choice.", "cpu|gpu|npu|NAME")]
    option: Annotated[
        str | Sequence[str] | Mapping[str, object] | None,
        Flag(Kind.PAIRS, "One of the backend's own.", "NAME=VALUE", parse=parse_options),
    ]
    precision: Annotated[
        str | None,
        Flag(
            Kind.NAME,
            "Below fp32, agreement with fp32 is measured too.",
            shown_default="fp32",
            choices=lambda: PRECISIONS,
        ),
    ]
    threads: Annotated[int | None, Flag(Kind.COUNT, "Threads to run on.", "N", shown_default="the fast cores")]
    inputs: Annotated[
        "InputSource | None",
        Flag(
            Kind.PATH,
            "Texts (one a line, or CSV or JSON, as in queries.csv:COLUMN), a folder of photographs, or an .npz.",
            "PATH",
        ),
    ]
    metric: Annotated[
        "MetricSource | None", Flag(Kind.NAME, "Your own measure of agreement, added to the gate.", "MODULE:FUNCTION")
    ]
    config: Annotated[
        str | os.PathLike[str] | None, Flag(Kind.PATH, "Settings that tune saved. A flag wins over them.", "FILE")
    ]
    preset: Annotated[
        str | None,
        Flag(Kind.NAME, "Precision and threads for a purpose. A flag wins over it.", choices=lambda: PRESETS),
    ]
    no_fuse: Annotated[bool | None, Flag(Kind.SWITCH, "Keep pointwise operations apart.")]
    no_optimize: Annotated[bool | None, Flag(Kind.SWITCH, "Run the graph as it was imported.")]


class Flags(SettingFlags, total=False):
    """The keyword arguments of the commands that run a model: its settings, and the sizes of its inputs."""

    batch_size: Annotated[int | None, Flag(Kind.COUNT, "Rows a run.", "N", shown_default=str(DEFAULT_BATCH_SIZE))]
    seq_length: Annotated[int | None, Flag(Kind.COUNT, "Tokens a row.", "N", shown_default=str(DEFAULT_SEQ_LENGTH))]
    shape: Annotated[
        str | Sequence[str] | Mapping[str, Sequence[int]] | None,
        Flag(Kind.PAIRS, "One input's shape.", "NAME=1x3x224x224", parse=parse_shapes),
    ]


FLAGS: dict[str, Flag] = {
    "model": Flag(Kind.PATH, "A Hugging Face name, a model folder or an .onnx file.", "MODEL", "-m", DEFAULT_MODEL),
    **{name: annotation.__metadata__[0] for name, annotation in Flags.__annotations__.items()},
}
"""Every shared flag by its keyword, in the order of `--help`. In Python, the model is a positional argument."""


def long_form(keyword: str) -> str:
    """The flag as the command line writes it, such as `--no-fuse` for `no_fuse`."""
    return f"--{keyword.replace('_', '-')}"


def format_flags(settings: Settings, against: Settings | None = None) -> str:
    """The flags that a user types for these settings or, with `against`, only those that differ from it."""
    words = [
        f"{FLAGS[name].short or long_form(name)} {getattr(settings, name)}"
        for name in ("backend", "precision", "threads")
        if against is None or getattr(settings, name) != getattr(against, name)
    ]
    dropped = [long_form(name) for name in SWITCHES if getattr(against, name, False) and not getattr(settings, name)]
    return " ".join(words) or f"the same without {' and '.join(dropped)}"
