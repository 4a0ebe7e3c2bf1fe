"""Android's Neural Networks API. The graph is lowered here, and the engine in `exporting` replays it on the phone."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from palmtop.backends.nnapi.options import read_options
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.accelerators import Accelerator, Ask
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node

WHY_NO_AUTO = "only the phone can tell how its drivers round. `palmtop tune` tries fp16 there"
"""The reason that `auto` gives for staying in fp32."""


def check(settings: Settings) -> None:
    if read_options(settings)["survey"] == "true":
        raise SettingsError("The option survey runs nothing, and is for apps. Use `palmtop devices --device adb`.")


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    """They are the same at every feature level. A phone's drivers may refuse more."""
    from palmtop.backends.nnapi.lowering import Lowering
    from palmtop.backends.nnapi.plan import LEVELS

    return Lowering(graph, min(LEVELS), settings.precision == "fp16").refused


def accelerators(ask: Ask, model: str | None) -> list[Accelerator]:
    from palmtop.backends.nnapi.survey import SETTINGS, every_operation, read_devices

    return read_devices(ask(model, SETTINGS._replace(no_optimize=False)) if model else ask(every_operation, SETTINGS))


def _needs_a_phone(*arguments: object) -> NoReturn:
    raise UnsupportedError(
        "NNAPI runs only on Android. Attach a phone and use -p android or --device adb:SERIAL, "
        "or put it in an app with `palmtop export --target android -b nnapi`."
    )


offer = fingerprint = build = load = _needs_a_phone
