"""From a model to something that runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from palmtop import importers
from palmtop.backends import cache
from palmtop.backends.backend import Backend, find_backend
from palmtop.backends.model import Model
from palmtop.backends.settings import Settings, check_settings
from palmtop.backends.signature import InputSpec, Signature

if TYPE_CHECKING:
    from palmtop.graph import Graph

__all__ = ["InputSpec", "Model", "Settings", "compile", "compile_graph"]


def compile(
    model: importers.ModelSource = "bert-base",
    *,
    backend: str = "cpu",
    precision: str = "fp32",
    threads: int | None = None,
    no_fuse: bool = False,
    no_optimize: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Model:
    """Compile a Hugging Face name, a model folder, an `.onnx` file or an `onnx.ModelProto`.

    The result is cached on disk, so a second call neither reads the model nor compiles. `threads` defaults to the
    fast cores that this process may use. `progress` is told as each slow stage begins.
    """
    settings = check_settings(backend, precision, threads, no_fuse, no_optimize)
    engine, report = find_backend(backend), progress or (lambda stage: None)
    identity = importers.identity(model)
    path = cache.entry_path(identity, settings._replace(threads=0), engine.fingerprint()) if identity else None
    if path and (artifact := cache.fetch(path)):
        return _load(engine, artifact, settings, from_cache=True)

    report("Reading the model")
    imported = importers.load(model)
    sources = cache.stamp(imported.files)  # before the weights are read, so an edit meanwhile spoils the entry
    report("Generating kernels")
    build = _build(engine, imported.graph, settings)
    report("Packing weights")
    return _load(engine, cache.store(path, build, sources), settings, from_cache=False)


def compile_graph(graph: Graph, settings: Settings) -> Model:
    """Compile a graph that was built in memory. Nothing is cached."""
    engine = find_backend(settings.backend)
    return _load(engine, cache.store(None, _build(engine, graph, settings), {}), settings, from_cache=False)


def _build(engine: Backend, graph: Graph, settings: Settings) -> cache.Build:
    from palmtop.passes import optimize

    graph = graph if settings.no_optimize else optimize(graph)
    build = engine.build(graph, settings)
    return build._replace(manifest=build.manifest | {"signature": Signature.of(graph).to_json()})


def _load(engine: Backend, artifact: cache.Artifact, settings: Settings, *, from_cache: bool) -> Model:
    signature = Signature.from_json(artifact.manifest["signature"])
    return Model(engine.load(artifact, settings), signature, settings, artifact.manifest["details"], from_cache)
