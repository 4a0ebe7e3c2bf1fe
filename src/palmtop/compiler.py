"""The one way from a model to compiled code, whether that will run on this machine or on a target.

The steps are: import the model, optimise its graph, resolve `auto` into a precision for each layer, and build. The
mix of precisions and the build are cached separately, so a search serves every later build of the same model, and an
export ships the mix that was timed. When both are in the cache, neither the graph nor the search is imported.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from palmtop import hardware, importers
from palmtop.backends import cache
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import build_optimized, load_artifact, optimized
from palmtop.backends.registry import is_external
from palmtop.errors import UnsupportedError
from palmtop.importers.stamps import Stamps, recording, refuse_changed
from palmtop.options import silent

if TYPE_CHECKING:
    from palmtop.accuracy.auto.mix import PrecisionMix
    from palmtop.accuracy.metric import Metric
    from palmtop.backends.model import Model
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.precisions import Choice
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph
    from palmtop.inputs.dataset import Dataset
    from palmtop.machines.process import Progress

_READING = "Reading the model"


class Job(NamedTuple):
    """What to compile, and how. A job can be pickled, so that another process can compile it."""

    model: importers.ModelSource | Callable[[], Graph]  # A function builds a graph whose precisions are already set.
    settings: Settings
    dataset: Dataset | None = None  # the inputs on which `auto` chooses
    metrics: Sequence[Metric] = ()  # the user's own measures, which `auto` adds to the gate
    graph_key: object = None  # Names the graph that a function builds. Without a key, that graph is not cached.


class Compilation:
    """The steps of compiling one job. Each is taken at most once, and only if its result is needed.

    `build` and `load` compile for this machine. To compile for a `target`, hand `graph` to its code generator, and
    keep the result under a `cache_entry` with `sources`.
    """

    def __init__(self, job: Job, progress: Progress = silent, target: Platform | None = None) -> None:
        self._job = job
        self._progress = silent if callable(job.model) else progress
        self._last_stage = ""
        # Code for a platform like this machine can be timed here, so it shares this machine's mix.
        self._foreign_target = target if target and not _is_like_this_machine(target) else None
        self.sources: Stamps = {}
        """The files that were looked for while the model was read."""
        self.from_cache = True
        """Whether every step so far was found in the cache."""

    @cached_property
    def exact_graph(self) -> Graph:
        """The optimised graph, before `auto` has lowered any precision."""
        model = self._job.model
        self._announce(_READING)
        with recording() as self.sources:
            graph = model() if callable(model) else importers.load(model).graph
            return optimized(graph, self._job.settings)

    @cached_property
    def mix(self) -> PrecisionMix | None:
        """The precision of each layer, from the cache or else from a search. It is None unless the job says `auto`."""
        job = self._job
        if job.settings.precision != "auto" or callable(job.model):
            return None
        from palmtop.accuracy.auto.mix import PrecisionMix

        entry = self._mix_entry()
        if entry and (artifact := cache.fetch(entry)):
            return PrecisionMix.from_artifact(artifact)
        from palmtop.accuracy.auto.choice import choose_precisions

        self.from_cache = False
        graph = self.exact_graph
        with recording() as searched:  # The search also reads the model's tokenizer, preprocessing and labels.
            mix = choose_precisions(
                job.model, graph, job.settings, job.dataset, job.metrics, self._progress, self._foreign_target
            )
        cache.store(entry, mix.to_build(), searched | self.sources)
        return mix

    @property
    def choice(self) -> Choice | None:
        return self.mix.choice if self.mix else None

    @cached_property
    def graph(self) -> Graph:
        """The graph that a backend is given. With `auto`, each of its layers carries its precision."""
        return self.mix.apply(self.exact_graph) if self.mix else self.exact_graph

    def cache_entry(self, *key: object) -> Path | None:
        """Where to cache code that depends on this job and on `key`. It is None if the model exists only in memory."""
        # An engine has no mix. It refuses `auto` itself, even for a file that palmtop cannot read.
        mix = None if is_external(self._job.settings.backend) else self.mix
        return self._entry(mix.digest() if mix else None, *key)

    def build(self) -> cache.Artifact:
        """Find the backend's build for this machine in the cache, or make it and store it there."""
        model, settings = self._job.model, self._job.settings
        backend = find_backend(settings.backend)
        entry = self.cache_entry(backend.fingerprint())
        if entry and (artifact := cache.fetch(entry)):
            return artifact

        self.from_cache = False
        if not callable(model):
            self._announce(_READING)
            with recording() as sources:
                native_build = backend.build_from_file(model, settings)
            if native_build:
                refuse_changed(sources)
                return cache.store(entry, native_build, sources)
        graph = self.graph
        self._announce("Generating kernels")
        build = build_optimized(graph, settings)
        self._announce("Packing weights")
        return cache.store(entry, build, self.sources)

    def load(self) -> Model:
        """Build the model for this machine and make it ready to run."""
        artifact = self.build()
        # The graphs may hold folded weights, which should not stay in memory while the model loads.
        for step in ("exact_graph", "graph"):
            vars(self).pop(step, None)
        return load_artifact(artifact, self._job.settings, from_cache=self.from_cache, choice=self.choice)

    def _mix_entry(self) -> Path | None:
        job, target = self._job, self._foreign_target
        place: object = None
        if target:  # Its cache sizes are left out, so that an export finds the mix that was tuned on a device.
            place = target.system, target.architecture
        else:
            with suppress(UnsupportedError):  # A board may have a GPU that this machine lacks.
                place = find_backend(job.settings.backend).fingerprint()
        dataset_key = job.dataset.key if job.dataset else None
        metric_keys = [metric.key for metric in job.metrics]
        return self._entry("precision mix", place, dataset_key, metric_keys, job.settings.prefers_small)

    def _entry(self, *key: object) -> Path | None:
        job = self._job
        identity = job.graph_key if callable(job.model) else importers.identity(job.model)
        # Threads are set when a model is loaded, and a preset acts only through the other settings and the mix.
        return cache.entry_path(identity, job.settings._replace(threads=0, preset=None), *key) if identity else None

    def _announce(self, stage: str) -> None:
        if stage != self._last_stage:
            self._progress(stage)
        self._last_stage = stage


def _is_like_this_machine(target: Platform) -> bool:
    return (target.system, target.architecture) == ("linux", hardware.host().architecture)
