"""The defaults and the checks of command options. It imports nothing heavy, so that `--help` can show them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple

from palmtop.errors import SettingsError

MEMORY_BUDGETS_MB = {"generic": 256, "android": 512, "ios": 1024, "web": 512}
PLATFORMS = tuple(MEMORY_BUDGETS_MB)
EXACT = "fp32"
"""The precision that every other is judged against."""
MODES = ("performance", "memory", "realtime", "energy")
DEFAULT_MODEL = "bert-base"
DEFAULT_BATCH_SIZE = 1
DEFAULT_SEQ_LENGTH = 128
DEFAULT_FPS = 30.0
MAX_RUNS = 10_000_000
"""There is a limit because every run's time is kept, in memory and in the report."""
COMPARE_SECONDS = 60.0
MAX_SECONDS = 7 * 24 * 3600
FPS_RANGE = 0.001, 1_000_000
_MAX_NUMBER = 10**12


class ProfileOptions(NamedTuple):
    """What `profile` measures and for how long. These do not affect the compiled model, as `Settings` do."""

    mode: str = "performance"
    iterations: int = 100
    warmup: int = 10
    fps: float | None = None
    duration: float | None = None
    max_memory: int | None = None
    advice_seconds: float = 30

    @property
    def pace(self) -> float | None:
        """The runs to start each second, or None if they run back to back."""
        return self.fps or (DEFAULT_FPS if self.mode == "realtime" else None)

    def budget_mb(self, platform: str) -> int:
        return self.max_memory or MEMORY_BUDGETS_MB[platform]

    def checked(self) -> "ProfileOptions":
        """Return these options, or raise `SettingsError` for the first that is invalid."""
        check_choice("--mode", self.mode, MODES)
        check_count("--iterations", self.iterations, minimum=1, maximum=MAX_RUNS)
        check_count("--warmup", self.warmup, minimum=0, maximum=MAX_RUNS)
        if self.max_memory is not None:
            check_count("--max-memory", self.max_memory, minimum=1)
        if self.fps is not None:
            check_amount("--fps", self.fps, *FPS_RANGE)
        if self.duration is not None:
            check_amount("--duration", self.duration, maximum=MAX_SECONDS)
        if self.advice_seconds != 0:
            check_amount("--advice-seconds", self.advice_seconds)
        if self.fps is not None and self.mode not in ("realtime", "energy"):
            raise SettingsError(f"--fps does not apply to --mode {self.mode}. Add --mode realtime or --mode energy.")
        return self


class AskedSizes(NamedTuple):
    """The input sizes that the user asked for. None leaves the choice to the model, the inputs or the default."""

    batch_size: int | None
    seq_length: int | None
    shapes: Mapping[str, tuple[int, ...]]

    def checked(self) -> "AskedSizes":
        """Return these sizes, or raise `SettingsError` for the first that is not a positive whole number."""
        for flag, size in (("--batch-size", self.batch_size), ("--seq-length", self.seq_length)):
            if size is not None:
                check_count(flag, size, minimum=1)
        for name, shape in self.shapes.items():
            for size in shape:
                check_count(f"Each size in --shape {name}", size, minimum=1)
        return self


def silent(message: str) -> None:
    """A `progress` callback that shows nothing, which is the default."""


def parse_shapes(shape: str | Sequence[str] | Mapping[str, Sequence[int]] | None) -> dict[str, tuple[int, ...]]:
    """Read `NAME=1x3x224x224`, a list of those, or a mapping from names to sizes."""
    if isinstance(shape, Mapping):
        for name, given in shape.items():
            if isinstance(given, str) or not isinstance(given, Iterable):
                raise SettingsError(f"The shape of {name} must be a tuple, such as (1, 3, 224, 224), not {given!r}.")
        return {name: tuple(sizes) for name, sizes in shape.items()}
    shapes = {}
    for text in [shape] if isinstance(shape, str) else shape or ():
        name, _, sizes = str(text).rpartition("=")
        if not name or not all(size.isdecimal() and len(size) < 20 for size in sizes.split("x")):
            raise SettingsError(f"--shape takes an input's name and sizes, such as image=1x3x224x224, not {text!r}.")
        shapes[name] = tuple(int(size) for size in sizes.split("x"))
    return shapes


def parse_options(option: str | Sequence[str] | Mapping[str, object] | None) -> tuple[tuple[str, str], ...]:
    """Read `NAME=VALUE`, a list of those, or a mapping, into sorted pairs of strings."""
    if isinstance(option, Mapping):
        option = [
            f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in option.items()
        ]
    options = {}
    for text in [option] if isinstance(option, str) else option or ():
        name, equals, value = str(text).partition("=")
        if not name or not equals:
            raise SettingsError(f"--option takes NAME=VALUE, not {text!r}.")
        options[name] = value
    return tuple(sorted(options.items()))


def check_amount(flag: str, value: object, minimum: float = 0, maximum: float = _MAX_NUMBER) -> None:
    """Raise `SettingsError` unless the value is a number above 0 and within the range."""
    if not isinstance(value, Real) or isinstance(value, bool) or value <= 0 or value != value:  # The last is NaN.
        raise SettingsError(f"{flag} must be a number above 0, not {value!r}.")
    _check_range(flag, value, minimum, maximum)


def check_choice(flag: str, value: object, known: Collection[str]) -> None:
    if value not in known:
        raise SettingsError(f"{flag} cannot be {value!r}. Use {' or '.join(known)}.")


def check_count(flag: str, value: object, minimum: int, maximum: int = _MAX_NUMBER) -> None:
    """Raise `SettingsError` unless the value is a whole number within the range."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise SettingsError(f"{flag} must be a whole number, {minimum} or more, not {value!r}.")
    _check_range(flag, value, minimum, maximum)


def _check_range(flag: str, value: Real, minimum: float, maximum: float) -> None:
    if value < minimum or not value <= maximum:
        limit = f"at least {minimum:,}" if value < minimum else f"at most {maximum:,}"
        raise SettingsError(f"{flag} must be {limit}, not {value!r}.")
