"""The settings that decide how a model is compiled and run.

To add one, give `Settings` a field and describe its flag in `palmtop.flags`. The command-line option, the keyword
argument, the cache key, `--config`, `compare`'s syntax and the saved reports all follow from those two.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from palmtop.backends.precisions import FIXED_PRECISIONS
from palmtop.backends.registry import backend_names
from palmtop.errors import SettingsError

PRECISIONS = (*FIXED_PRECISIONS, "auto")
PRESETS: dict[str, dict[str, Any]] = {
    "performance": {"precision": "auto", "threads": None},
    "balanced": {"precision": "auto", "threads": None},
    "low-power": {"precision": "auto", "threads": 1},
    "low-memory": {"precision": "auto", "threads": 1},
}
"""The flags that each preset stands for. None means the device's default."""
MAX_THREADS = 256


class Settings(NamedTuple):
    backend: str = "cpu"
    precision: str = "fp32"
    threads: int = 1
    no_fuse: bool = False
    no_optimize: bool = False
    accelerator: str | None = None  # which of the backend's devices to use
    preset: str | None = None
    options: tuple[tuple[str, str], ...] = ()  # the backend's own options, as sorted pairs of name and value

    @property
    def prefers_small(self) -> bool:
        """Whether `auto` seeks the smallest weights rather than the fastest model."""
        return self.preset == "low-memory"

    def with_backend(self, backend: str) -> "Settings":
        """The same settings on another backend, without the accelerator and options that belong to this one."""
        return self if backend == self.backend else self._replace(backend=backend, accelerator=None, options=())

    def to_json(self, without: Sequence[str] = ()) -> dict[str, Any]:
        """The settings as reports save them."""
        fields = self._asdict() | {"options": dict(self.options)}
        return {name: value for name, value in fields.items() if name not in without}


SWITCHES = tuple(name for name, default in Settings._field_defaults.items() if default is False)
"""The settings that are off unless their flag is given."""


def backend_choices() -> list[str]:
    """What `-b` takes."""
    return [*backend_names(), "auto"]


def check_settings(threads: int | None = None, **given: Any) -> Settings:
    """Make settings from a user's values, or raise `SettingsError`. Threads default to this machine's fast cores."""
    from palmtop import hardware  # `--help` imports this module, and has no need of that one.

    given |= {name: bool(given[name]) for name in SWITCHES if name in given}
    settings = Settings(**given)
    _require_one_of("backend", settings.backend, backend_choices())
    _require_one_of("precision", settings.precision, PRECISIONS)
    if threads is None:
        threads = min(hardware.default_threads(), MAX_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
        raise SettingsError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    return settings._replace(threads=int(threads))


def _require_one_of(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SettingsError(f"There is no {option} called {value!r}. Use one of: {', '.join(choices)}.")
