"""Hands a graph to a backend, and loads what the backend built. `palmtop.compiler` adds importing and caching."""

from __future__ import annotations

from typing import TYPE_CHECKING

from palmtop.backends import cache
from palmtop.backends.backend import find_backend
from palmtop.backends.model import Model
from palmtop.backends.signature import Signature

if TYPE_CHECKING:
    from palmtop.backends.precisions import Choice
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph


def compile_graph(graph: Graph, settings: Settings) -> Model:
    """Optimise, build and load a graph that was made in memory. Nothing is cached."""
    return load_artifact(build_graph(graph, settings), settings)


def build_graph(graph: Graph, settings: Settings) -> cache.Artifact:
    """Optimise and build a graph, and hold the result in memory without loading it."""
    return cache.store(None, build_optimized(optimized(graph, settings), settings), {})


def optimized(graph: Graph, settings: Settings) -> Graph:
    """The graph after the passes that every backend shares, unless the settings turn them off."""
    from palmtop.passes import optimize

    return graph if settings.no_optimize else optimize(graph)


def build_optimized(graph: Graph, settings: Settings) -> cache.Build:
    """Have the settings' backend build a graph that is already optimised, and add its signature to the manifest."""
    build = find_backend(settings.backend).build(graph, settings)
    return build._replace(manifest=build.manifest | {"signature": Signature.of(graph).to_json()})


def load_artifact(
    artifact: cache.Artifact, settings: Settings, *, from_cache: bool = False, choice: Choice | None = None
) -> Model:
    """Make a built model ready to run. This needs neither the graph nor the code generator."""
    signature = Signature.from_json(artifact.manifest["signature"])
    executable = find_backend(settings.backend).load(artifact, settings)
    return Model(executable, artifact, signature, settings, from_cache, choice)
