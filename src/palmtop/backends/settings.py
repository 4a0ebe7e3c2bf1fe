"""The choices that decide how a model runs."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from palmtop import hardware
from palmtop.backends.registry import backend_names
from palmtop.errors import SettingsError

PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int4", "auto")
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


class Choice(NamedTuple):
    """What `auto` chose, and its agreement with fp32 on the held-out inputs. That is None if it stayed in fp32."""

    layers: dict[str, str]  # the precision of each product, under the model's own names
    inputs: str | None = None  # a path, "given arrays" or "built-in texts"
    num_inputs: int | None = None
    mean: float | None = None
    worst: float | None = None
    reason: str | None = None  # why it stayed in fp32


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
