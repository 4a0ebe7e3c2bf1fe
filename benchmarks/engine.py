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

TEXT, VIT, CNN = "text encoder", "vision transformer", "convolutional network"


class UnavailableError(Exception):
    """The setting cannot run on this processor, or its engine declines it."""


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
    """All that a worker needs. The model is fixed to `sizes`, by the names of its free axes, which `inputs` have.

    `calibration` is an `.npy` stack of values for the only input, for an engine that calibrates as it loads.
    """

    setting: Setting
    source: str
    threads: int
    sizes: Mapping[str, int]
    inputs: Inputs
    calibration: str | None = None


class Loaded(NamedTuple):
    """`run` returns the model's first output. `attention` is the float type that attention is computed in.

    With `channels_last`, images are turned to that layout before the clock starts, as a camera would give them.
    """

    run: Callable[[Inputs], Array]
    attention: str = "fp32"
    filled_cache: bool = False
    channels_last: bool = False


class Engine(Protocol):
    """A module in `benchmarks.engines`. It imports its engine inside the functions that use it."""

    PACKAGES: tuple[str, ...]
    SETTINGS: Mapping[str, tuple[Setting, ...]]
    """Those worth trying for each kind of model: `TEXT`, `VIT` or `CNN`."""

    def convert(self, conversion: str, case: Case, cache: Cache) -> Path | str:
        """The model in the engine's own form."""

    def load(self, job: Job) -> Loaded:
        """Runs in the measured process."""
