"""What a target of `palmtop export` is: a module with the names of `Target`, imported when it is asked for."""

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
    example: Mapping[str, Array] = {}  # typical inputs, every one of them
    about_example: Mapping[str, object] = {}  # `inputs`, `batch_size` and `sequence_length`, as in a report
    budget_mb: int = 0  # the platform's


class Exported(NamedTuple):
    run: Run | None  # runs what was written, on each feed
    ran_on: str  # what `run` uses or, if there is none, why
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
