"""From a model to something that runs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from palmtop import importers
from palmtop.backends import cache
from palmtop.backends.backend import Backend, find_backend
from palmtop.backends.model import Model
from palmtop.backends.settings import Choice, Settings
from palmtop.backends.signature import Signature
from palmtop.importers.stamps import Stamps, recording, refuse_changed

if TYPE_CHECKING:
    from palmtop.graph import Graph


class Chosen(NamedTuple):
    graph: Graph  # each product carries its precision
    choice: Choice


class Chooser(Protocol):
    """Sets the precisions for `auto`. It is asked only if the cache holds nothing under its `key`."""

    key: object

    def choose(self, graph: Graph, settings: Settings, progress: Callable[[str], None]) -> Chosen: ...


def compile_model(
    model: importers.ModelSource, settings: Settings, progress: Callable[[str], None], chooser: Chooser | None = None
) -> Model:
    """Load the model from the cache, or compile it and put it there."""
    artifact, from_cache = build_model(model, settings, progress, chooser)
    return _load(artifact, settings, from_cache=from_cache)


def compile_graph(graph: Graph, settings: Settings) -> Model:
    """Compile a graph that was built in memory. Nothing is cached."""
    return _load(build_graph(graph, settings), settings, from_cache=False)


def build_model(
    model: importers.ModelSource, settings: Settings, progress: Callable[[str], None], chooser: Chooser | None = None
) -> tuple[cache.Artifact, bool]:
    """All but loading it. Says too whether it was in the cache."""
    engine, path = find_backend(settings.backend), _entry(model, settings, chooser)
    if path and (artifact := cache.fetch(path)):
        return artifact, True

    progress("Reading the model")
    with recording() as sources:
        adopted = engine.build_from_file(model, settings)
    if adopted:
        refuse_changed(sources)
        return cache.store(path, adopted, sources), False
    graph, choice, sources = read_graph(model, settings, progress, chooser)
    progress("Generating kernels")
    build = _build(engine, graph, settings, choice)
    progress("Packing weights")
    return cache.store(path, build, sources), False


def cached_choice(model: importers.ModelSource, settings: Settings, chooser: Chooser) -> Choice | None:
    """What `auto` chose, if `build_model` would find the model in the cache."""
    artifact = (path := _entry(model, settings, chooser)) and cache.fetch(path)
    return Choice(*artifact.manifest["choice"]) if artifact else None


def _entry(model: importers.ModelSource, settings: Settings, chooser: Chooser | None) -> Path | None:
    identity, fingerprint = importers.identity(model), find_backend(settings.backend).fingerprint()
    key = identity, settings._replace(threads=0, preset=None), fingerprint, chooser and chooser.key
    return cache.entry_path(*key) if identity else None


def build_graph(graph: Graph, settings: Settings) -> cache.Artifact:
    return cache.store(None, _build(find_backend(settings.backend), optimized(graph, settings), settings), {})


def read_graph(
    model: importers.ModelSource, settings: Settings, progress: Callable[[str], None], chooser: Chooser | None
) -> tuple[Graph, Choice | None, Stamps]:
    """The graph that a backend is given, what `auto` chose in it, and the files that it depends on."""
    with recording() as sources:
        graph = optimized(importers.load(model).graph, settings)
        if not chooser:
            return graph, None, sources
        chosen = chooser.choose(graph, settings, progress)
    return chosen.graph, chosen.choice, sources


def optimized(graph: Graph, settings: Settings) -> Graph:
    from palmtop.passes import optimize

    return graph if settings.no_optimize else optimize(graph)


def _build(engine: Backend, graph: Graph, settings: Settings, choice: Choice | None = None) -> cache.Build:
    build = engine.build(graph, settings)
    return build._replace(manifest=build.manifest | {"signature": Signature.of(graph).to_json(), "choice": choice})


def _load(artifact: cache.Artifact, settings: Settings, *, from_cache: bool) -> Model:
    manifest = artifact.manifest
    signature, choice = Signature.from_json(manifest["signature"]), manifest.get("choice")
    executable = find_backend(settings.backend).load(artifact, settings)
    return Model(executable, artifact, signature, settings, from_cache, Choice(*choice) if choice else None)
