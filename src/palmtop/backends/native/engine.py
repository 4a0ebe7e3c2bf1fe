"""An engine's Python half: a package under `engines` whose `build` gives what its C half is linked from.

The C half defines the functions that c/runtime.h lists.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from palmtop.backends.backend import Capabilities
from palmtop.backends.cache import Section
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.native.platforms import Platform
from palmtop.backends.registry import BACKENDS
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph
from palmtop.machines.description import Description


class Engine(NamedTuple):
    sources: Sequence[Path]  # C that is the same for every model
    generated: Mapping[str, str]  # text by file name; it may include the headers that lie beside `sources`
    weights: Section
    objects: Sequence[bytes] = ()
    options: Mapping[str, str] = {}  # every name that an app may set, with its default
    details: Mapping[str, str] = {}  # known now; the C half adds what is known on the device
    defines: Mapping[str, object] = {}  # macros for `sources` and `generated`
    layer_tables: Mapping[str, LayerTable] = {}  # by the detail `instruction_set`, or under "" if there is only one
    drivers: Sequence[str] = ()  # vendors' libraries that it opens, which an Android app must declare
    caveat: str = ""  # a paragraph for the README


class EnginePackage(Protocol):
    def offer(self, device: Description) -> Capabilities:
        """Raises `UnsupportedError` with the reason and the remedy if it cannot run there."""

    def build(self, graph: Graph, settings: Settings, platform: Platform) -> Engine: ...


def engine_names() -> list[str]:
    """The backends that can be linked for a device."""
    return [name for name, entry in BACKENDS.items() if entry.native]


def find_engine(name: str) -> EnginePackage:
    if not (native := BACKENDS[name].native):
        raise UnsupportedError(
            f"The {name} backend cannot be linked for a device. Use one of: {', '.join(engine_names())}."
        )
    return cast(EnginePackage, import_module(native))
