"""What the benchmark asks of an engine. A measured process imports this, so it needs nothing but NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.models import Case

Array: TypeAlias = np.ndarray[Any, Any]
Inputs: TypeAlias = Mapping[str, Array]


class UnavailableError(Exception):
    """This processor cannot run the setting, which is no fault of the engine's."""


class Setting(NamedTuple):
    """One way to run an engine. `conversion` names the model file it needs; `options` go to the engine's `load`."""

    engine: str
    variant: str
    precision: str
    conversion: str
    options: Mapping[str, Any] = {}

    @property
    def name(self) -> str:
        return f"{self.engine}/{self.variant}"

    @property
    def is_peer(self) -> bool:
        return self.engine != "palmtop"


class Job(NamedTuple):
    """All that a worker needs. The model is fixed to `sizes`, by the names of its free axes, which `inputs` have."""

    setting: Setting
    source: str
    threads: int
    sizes: Mapping[str, int]
    inputs: Inputs


class Loaded(NamedTuple):
    """`run` returns the model's first output. `attention` is the float type that attention is computed in."""

    run: Callable[[Inputs], Array]
    attention: str = "fp32"
    filled_cache: bool = False


class Engine(Protocol):
    """A module in `benchmarks.engines`. It imports its engine inside the functions that use it."""

    PACKAGES: tuple[str, ...]
    SETTINGS: tuple[Setting, ...]

    def convert(self, conversion: str, case: Case, cache: Cache) -> Path | str:
        """The model in the engine's own form."""

    def load(self, job: Job) -> Loaded:
        """Runs in the measured process."""
