"""The targets of `palmtop export`. Each is a module that follows the protocol `Target`, imported on demand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, cast

from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array, Graph

TARGETS = ("linux-x64", "linux-arm64", "android", "ios", "web", "coreml", "onnx")

Run: TypeAlias = "Callable[[Sequence[Mapping[str, Array]]], list[dict[str, Array]]]"


class ExportRequest(NamedTuple):
    graph: Graph  # optimised; with `auto`, each product carries its precision
    settings: Settings  # `threads` is 0 where the device is to decide
    name: str  # an identifier that is safe in every language
    target: str
    title: str  # what the user called the model: any text
    progress: Callable[[str], None]
    example: Mapping[str, Array] = {}  # a typical value for every input
    about_example: Mapping[str, object] = {}  # `inputs`, `batch_size` and `sequence_length`, as in a report
    budget_mb: int = 0  # the platform's memory budget


class Exported(NamedTuple):
    """What a target returns: how to run the files that it wrote, so that they can be checked against the model."""

    run: Run | None  # runs the exported files on each feed; None if this machine cannot
    ran_on: str  # what `run` runs on or, if it is None, the reason
    details: Mapping[str, str] = {}
    emulated: bool = False  # `run` is hundreds of times slower than the device, so it gets few feeds


class Target(Protocol):
    BACKENDS: tuple[str, ...]  # the first is the default

    def export(self, request: ExportRequest, folder: Path) -> Exported:
        """Write the files into an empty folder."""


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise SettingsError(f"There is no target called {name!r}. Use one of: {', '.join(TARGETS)}.")
    return cast(Target, import_module(f"{__name__}.{name.partition('-')[0]}"))
