"""Builds a model into a C library and a file of weights."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from palmtop.backends.backend import find_backend
from palmtop.backends.cache import Section, in_pieces
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.platforms import Platform
from palmtop.backends.settings import MAX_THREADS, Settings
from palmtop.backends.signature import Signature
from palmtop.exporting import toolchain
from palmtop.exporting.description import check_interface, describe
from palmtop.exporting.toolchain import C_SOURCES
from palmtop.graph import Graph
from palmtop.hardware import Tier
from palmtop.hardware.cores import CORES
from palmtop.hardware.linux import EFFICIENCY_CAPACITY

HEADER = C_SOURCES / "palmtop.h"
_API_SOURCES = tuple(
    C_SOURCES / f"{name}.c" for name in ("api", "settings", "shapes", "values", "weights", "checksum", "cores", "text")
)
_API_OPTIONS = {"verify_weights": "true"}


class Library(NamedTuple):
    path: Path
    weights: Path
    name: str  # the prefix of its function names
    platform: Platform
    signature: Signature
    options: Mapping[str, str]
    layer_tables: Mapping[str, LayerTable]

    def layer_table(self, details: Mapping[str, str]) -> LayerTable | None:
        """The layer table of the instruction set that a run reported in these details."""
        return self.layer_tables.get(details.get("instruction_set", "")) or self.layer_tables.get("")


class Parts(NamedTuple):
    """Everything that a library is compiled from. Its weights are already written."""

    native: NativeBuild
    description: str  # the text of description.c
    signature: Signature
    weights: Path


def build_library(graph: Graph, settings: Settings, platform: Platform, folder: Path, name: str = "model") -> Library:
    """Write `libNAME.so` and `NAME.weights`. The graph is optimised, and `settings.threads` may be 0."""
    return link(build_parts(graph, settings, platform, folder / f"{name}.weights"), platform, folder, name)


def build_parts(graph: Graph, settings: Settings, platform: Platform, weights: Path) -> Parts:
    signature = Signature.of(graph)
    check_interface(signature)
    native = find_backend(settings.backend).build_native(graph, settings, platform)
    native = native._replace(options={**native.options, **_API_OPTIONS})
    identity, checksum = _write_weights(native.weights, weights)
    return Parts(native, describe(signature, native, identity, checksum, settings.threads), signature, weights)


def compile_parts(parts: Parts, platform: Platform, name: str) -> list[bytes]:
    """Compile the C API, the backend's native runtime and the model's generated code to objects."""
    native = parts.native
    names = function_names(name)
    folders = dict.fromkeys(source.parent for source in native.sources)
    if platform.prefix != Platform._field_defaults["prefix"]:
        # A static library cannot hide symbols, so inner names get a prefix too, and two models fit in one app.
        headers = (header for folder in (C_SOURCES, *folders) for header in folder.glob("*.h"))
        names = {symbol: new for header in headers for symbol, new in _renamed(header, platform.prefix).items()} | names
    defines = {**names, **native.defines}
    return [
        *(toolchain.compile_source(source, platform, names | api_defines()) for source in _API_SOURCES),
        *(toolchain.compile_source(source, platform, defines) for source in native.sources),
        *toolchain.compile_texts({**native.generated, "description.c": parts.description}, platform, defines, folders),
        *native.objects,
    ]


def link(parts: Parts, platform: Platform, folder: Path, name: str, bindings: Sequence[bytes] = ()) -> Library:
    path = folder / f"lib{name}.so"
    objects = [*compile_parts(parts, platform, name), *bindings]
    path.write_bytes(toolchain.link_library(objects, platform, path.name, [*function_names(name).values(), "Java_*"]))
    path.chmod(0o755)
    return Library(
        path, parts.weights, name, platform, parts.signature, parts.native.options, parts.native.layer_tables
    )


def function_names(name: str) -> dict[str, str]:
    """What each function of the C API is called in this model's library."""
    return _renamed(HEADER, name)


def public_header(name: str) -> str:
    """palmtop.h, with this model's function names."""
    names = function_names(name) | {"PALMTOP_H": f"{name.upper()}_H"}
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), HEADER.read_text())


def api_defines() -> dict[str, object]:
    """The macros through which the C API gets palmtop's limits and its table of core designs."""

    def designs(slow: bool) -> str:
        chosen = (design for design, core in CORES.items() if (core.tier == Tier.EFFICIENCY) == slow)
        return ",".join(hex(implementer << 12 | part) for implementer, part in chosen)

    return {
        "MAX_THREADS": MAX_THREADS,
        "SLOW_CORES": designs(slow=True),
        "FAST_CORES": designs(slow=False),
        "SLOW_CAPACITY": EFFICIENCY_CAPACITY,
    }


def _renamed(header: Path, prefix: str) -> dict[str, str]:
    """Map each `palmtop_` function that the header declares to the same name with another prefix."""
    return {f"palmtop_{rest}": f"{prefix}_{rest}" for rest in re.findall(r"\bpalmtop_(\w+)\(", header.read_text())}


def _write_weights(weights: Section, path: Path) -> tuple[bytes, int]:
    """Write the weights, followed by a hash that identifies them.

    Returns that hash, and a checksum that the library recomputes to detect a damaged file.
    """
    digest = xxhash.xxh3_128()
    checksum = xxhash.xxh64()
    with path.open("wb") as file:

        def write(piece: memoryview) -> None:
            digest.update(piece)
            checksum.update(piece)
            file.write(piece)

        weights.produce(in_pieces(write))
        assert file.tell() == weights.size
        file.write(digest.digest())
    return digest.digest(), checksum.intdigest()
