"""Compiles a job into the files that a phone or board runs. This happens on this machine, in a fresh process."""

import time
from pathlib import Path
from typing import NamedTuple

from palmtop import exporting
from palmtop.backends import cache
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.native.platforms import Platform
from palmtop.backends.precisions import Choice
from palmtop.backends.signature import Signature
from palmtop.compiler import Compilation, Job
from palmtop.exporting import runner
from palmtop.exporting.library import Library, build_library
from palmtop.machines import memory
from palmtop.machines.process import Progress

_LAYER_TABLE = "layer_table "  # the prefix of a section that holds one variant's layer table


class LinkedFiles(NamedTuple):
    runner: Path
    library: Library
    choice: Choice | None
    seconds: float | None  # None if the library was in the cache
    peak_mb: float | None  # None if the library was in the cache


def link_job(job: Job, platform: Platform, folder: Path, progress: Progress) -> LinkedFiles:
    """Write the runner, the library and its weights into `folder`."""
    start = time.perf_counter()
    program = folder / "runner"
    program.write_bytes(runner.build_runner(platform))
    compilation = Compilation(job, progress, platform)
    c_sources = cache.stamp(sorted(Path(exporting.__file__).parents[1].rglob("*.[ch]")))
    entry = compilation.cache_entry(platform, c_sources)
    if entry and (artifact := cache.fetch(entry)):
        library = _unpack(artifact, platform, folder)
        if compilation.from_cache:
            return LinkedFiles(program, library, compilation.choice, None, None)
    else:
        graph = compilation.graph
        progress("Generating kernels")
        # The runner is told the threads, so one library serves every count.
        library = build_library(graph, job.settings._replace(threads=0), platform, folder)
        if entry:
            cache.store(entry, _pack(library), compilation.sources)
    return LinkedFiles(program, library, compilation.choice, time.perf_counter() - start, memory.peak_mb())


def _pack(library: Library) -> cache.Build:
    """The library's files and facts as a cache entry. The files are copied in pieces, to keep them out of memory."""

    def section(path: Path) -> cache.Section:
        def produce(write: cache.Write) -> None:
            with path.open("rb") as file:
                while piece := file.read(memory.MB):
                    write(memoryview(piece))

        return cache.Section(path.stat().st_size, produce)

    sections = {"library": section(library.path), "weights": section(library.weights)}
    sections |= {_LAYER_TABLE + name: layer_table.to_section() for name, layer_table in library.layer_tables.items()}
    manifest = {"name": library.name, "signature": library.signature.to_json(), "options": dict(library.options)}
    return cache.Build(manifest, sections)


def _unpack(artifact: cache.Artifact, platform: Platform, folder: Path) -> Library:
    """Write a cache entry's files into `folder`, and describe them as `build_library` would."""
    manifest, sections = artifact
    for name in ("library", "weights"):
        (folder / name).write_bytes(sections[name])
    stored = {
        name.removeprefix(_LAYER_TABLE): section for name, section in sections.items() if name.startswith(_LAYER_TABLE)
    }
    return Library(
        path=folder / "library",
        weights=folder / "weights",
        name=manifest["name"],
        platform=platform,
        signature=Signature.from_json(manifest["signature"]),
        options=manifest["options"],
        layer_tables={name: LayerTable.from_section(section) for name, section in stored.items()},
    )
