"""`--precision auto`: the fastest mix of precisions that passes the gate on real inputs.

A cached choice is found with this module alone, so the search is imported where it is used.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from palmtop import hardware
from palmtop.backends import cache
from palmtop.importers.paths import expand_home
from palmtop.inputs.own_inputs import explaining_own_inputs

if TYPE_CHECKING:
    from palmtop.accuracy.metric import Metric
    from palmtop.backends.compilation import Chosen
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.settings import Choice, Settings
    from palmtop.graph import Graph
    from palmtop.importers import ModelSource
    from palmtop.inputs.files import GivenInputs, InputSource
    from palmtop.machines.process import Progress


class Examples(NamedTuple):
    """The inputs to choose on. Their `key` changes when they do, and they are read only if there is a search."""

    key: object
    read: Callable[[], GivenInputs | None]

    @staticmethod
    def of(source: InputSource | None) -> Examples:
        if source is None:
            return Examples(None, partial(_read, None))
        if isinstance(source, str | os.PathLike) and (path := expand_home(source).absolute()).is_file():
            with suppress(OSError):
                return Examples(cache.stamp([path]), partial(_read, source))
        given = _read(source)  # Lists a folder, or says what is wrong.
        assert given
        return Examples(_fingerprint(given), partial(_same, given))

    @contextmanager
    def on_disk(self) -> Iterator[Examples]:
        """The same, for a process whose memory is measured, and which should not hold them unless it searches."""
        from palmtop.machines.drafts import draft_folder

        with draft_folder() as folder:
            path = Path(folder, "inputs")
            with path.open("wb") as file:
                pickle.dump(self.read, file, pickle.HIGHEST_PROTOCOL)
            yield Examples(self.key, partial(_read_saved, path))


class AutoPrecision:
    """A `backends.Chooser`, which seeks the fastest mix or else the smallest."""

    def __init__(
        self,
        model: ModelSource,
        examples: Examples,
        metrics: Sequence[Metric] = (),
        smallest: bool = False,
        target: Platform | None = None,
    ) -> None:
        self._model, self._examples, self._metrics = model, examples, metrics
        self._smallest, self._target = smallest, target
        self.key: object = examples.key, [metric.key for metric in metrics], smallest, target

    def aimed_at(self, platform: Platform) -> AutoPrecision:
        """For code that will be linked for a platform. Only on one like this machine can its speed be timed here."""
        is_alike = (platform.system, platform.architecture) == ("linux", hardware.host().architecture)
        return self if is_alike else AutoPrecision(self._model, self._examples, self._metrics, self._smallest, platform)

    def choose(self, graph: Graph, settings: Settings, progress: Progress, earlier: Choice | None = None) -> Chosen:
        from palmtop.accuracy.auto.choice import choose

        given = self._examples.read()
        with explaining_own_inputs(given):
            return choose(
                self._model,
                graph,
                settings,
                given,
                self._metrics,
                progress,
                smallest=self._smallest,
                target=self._target,
                earlier=earlier,
            )


def _fingerprint(given: GivenInputs) -> object:
    digest = xxhash.xxh3_128(ascii(given.texts).encode())
    for feed in given.feeds:
        digest.update(ascii([(name, array.dtype.str, array.shape) for name, array in feed.items()]).encode())
        for array in feed.values():
            digest.update(np.ascontiguousarray(array).tobytes())
    # A broken link has no stamp, and is refused by name when it is opened.
    return digest.hexdigest(), cache.stamp(path.absolute() for path in given.photographs if path.exists())


def _read(source: InputSource | None) -> GivenInputs | None:
    from palmtop.inputs.files import read_inputs

    return None if source is None else read_inputs(source)


def _same(given: GivenInputs) -> GivenInputs:
    return given


def _read_saved(path: Path) -> GivenInputs | None:
    read: Callable[[], GivenInputs | None] = pickle.loads(path.read_bytes())
    return read()
