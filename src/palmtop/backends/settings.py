"""The choices that decide how a model runs."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from palmtop import hardware
from palmtop.backends.precisions import FIXED_PRECISIONS
from palmtop.backends.registry import backend_names
from palmtop.errors import SettingsError

PRECISIONS = (*FIXED_PRECISIONS, "auto")
PRESETS = ("performance", "balanced", "low-power", "low-memory")
MAX_THREADS = 256


class Settings(NamedTuple):
    backend: str = "cpu"
    precision: str = "fp32"
    threads: int = 1
    no_fuse: bool = False
    no_optimize: bool = False
    accelerator: str | None = None  # for the backend to read, like the next two
    preset: str | None = None
    options: tuple[tuple[str, str], ...] = ()  # names and values as typed, sorted

    @property
    def prefers_small(self) -> bool:
        """Whether `auto` seeks the smallest weights rather than the fastest model."""
        return self.preset == "low-memory"


def check_settings(backend: str, precision: str, threads: int | None, no_fuse: bool, no_optimize: bool) -> Settings:
    _require_one_of("backend", backend, [*backend_names(), "auto"])
    _require_one_of("precision", precision, PRECISIONS)
    if threads is None:
        threads = min(hardware.default_threads(), MAX_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
        raise SettingsError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    return Settings(backend, precision, int(threads), bool(no_fuse), bool(no_optimize))


def _require_one_of(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SettingsError(f"There is no {option} called {value!r}. Use one of: {', '.join(choices)}.")
