"""Compiles a subject into the files that a phone or board runs. It happens on this machine, in a fresh process."""

import time
from pathlib import Path
from typing import NamedTuple

from palmtop import exporting, importers
from palmtop.accuracy.auto import AutoPrecision
from palmtop.backends import cache, compilation
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.native.platforms import Platform
from palmtop.backends.settings import Choice
from palmtop.backends.signature import Signature
from palmtop.exporting import runner
from palmtop.exporting.library import Library, build_library
from palmtop.machines import memory
from palmtop.machines.process import Progress
from palmtop.profiling.executors import Job

_LAYER_TABLE = "layer_table "


class Linked(NamedTuple):
    runner: Path
    library: Library
    choice: Choice | None
    seconds: float | None  # None if it was in the cache, like the next
    peak_mb: float | None


def link_subject(job: Job, key: object, platform: Platform, folder: Path, progress: Progress) -> Linked:
    """Write the runner, the library and its weights into `folder`. A graph is cached only if it has a `key`."""
    start, program = time.perf_counter(), folder / "runner"
    program.write_bytes(runner.build_runner(platform))
    entry = _cache_entry(job, key, platform)
    if entry and (artifact := cache.fetch(entry)):
        return Linked(program, *_unpack(artifact, platform, folder), None, None)

    model, settings, chooser = job
    if isinstance(model, str):
        progress("Reading the model")
        chooser = chooser.aimed_at(platform) if isinstance(chooser, AutoPrecision) else chooser
        graph, choice, sources = compilation.read_graph(model, settings, progress, chooser)
    else:
        graph, choice, sources = compilation.optimized(model(), settings), None, {}
    progress("Generating kernels")
    # The runner is told the threads, so one library serves every count.
    library = build_library(graph, settings._replace(threads=0), platform, folder)
    if entry:
        cache.store(entry, _pack(library, choice), sources)
    return Linked(program, library, choice, time.perf_counter() - start, memory.peak_mb())


def _cache_entry(job: Job, key: object, platform: Platform) -> Path | None:
    model, settings, chooser = job
    if not (identity := importers.identity(model) if isinstance(model, str) else key):
        return None
    shells = cache.stamp(sorted(Path(exporting.__file__).parents[1].rglob("*.[ch]")))
    return cache.entry_path(identity, settings._replace(threads=0), platform, shells, chooser and chooser.key)


def _pack(library: Library, choice: Choice | None) -> cache.Build:
    def section(path: Path) -> cache.Section:
        def produce(write: cache.Write) -> None:
            with path.open("rb") as file:
                while piece := file.read(memory.MB):
                    write(memoryview(piece))

        return cache.Section(path.stat().st_size, produce)

    sections = {"library": section(library.path), "weights": section(library.weights)}
    sections |= {_LAYER_TABLE + name: layer_table.to_section() for name, layer_table in library.layer_tables.items()}
    manifest = {"name": library.name, "signature": library.signature.to_json(), "options": dict(library.options)}
    return cache.Build(manifest | {"choice": choice}, sections)


def _unpack(artifact: cache.Artifact, platform: Platform, folder: Path) -> tuple[Library, Choice | None]:
    manifest, sections = artifact
    for name in ("library", "weights"):
        (folder / name).write_bytes(sections[name])
    stored = {
        name.removeprefix(_LAYER_TABLE): section for name, section in sections.items() if name.startswith(_LAYER_TABLE)
    }
    library = Library(
        path=folder / "library",
        weights=folder / "weights",
        name=manifest["name"],
        platform=platform,
        signature=Signature.from_json(manifest["signature"]),
        options=manifest["options"],
        layer_tables={name: LayerTable.from_section(section) for name, section in stored.items()},
    )
    return library, Choice(*manifest["choice"]) if manifest["choice"] else None
