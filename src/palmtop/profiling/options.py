"""What to profile and how. Imports nothing heavy, so the command line can show these defaults."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from palmtop.errors import SettingsError, UnsupportedError

MEMORY_BUDGETS_MB = {"generic": 256, "android": 512, "ios": 1024, "web": 512}
MODES = ("performance", "memory", "realtime", "energy")
DEFAULT_BATCH_SIZE = 1
DEFAULT_SEQ_LENGTH = 128


@dataclass(frozen=True)
class Options:
    """The conditions of a measurement. The backend checks its own settings."""

    platform: str = "generic"
    device: str = "local"
    mode: str = "performance"
    iterations: int = 100
    warmup: int = 10

    def __post_init__(self) -> None:
        check_choice("--platform", self.platform, MEMORY_BUDGETS_MB)
        check_choice("--mode", self.mode, MODES, available=["performance"])
        if str(self.device).startswith(("adb:", "ssh:")):
            raise UnsupportedError(f"--device {self.device} is not available yet. Use --device local.")
        check_choice("--device", self.device, ["local"])
        check_count("--iterations", self.iterations, least=1)
        check_count("--warmup", self.warmup, least=0)


@dataclass(frozen=True)
class AskedSizes:
    """The input sizes that the user asked for. None leaves the choice to the model, the inputs or the default."""

    batch_size: int | None
    seq_length: int | None
    shapes: Mapping[str, tuple[int, ...]]

    def __post_init__(self) -> None:
        for flag, size in (("--batch-size", self.batch_size), ("--seq-length", self.seq_length)):
            if size is not None:
                check_count(flag, size, least=1)
        for name, shape in self.shapes.items():
            for size in shape:
                check_count(f"Each size in --shape {name}", size, least=1)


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
        if not name or not all(size.isdecimal() for size in sizes.split("x")):
            raise SettingsError(f"--shape takes an input's name and sizes, such as image=1x3x224x224, not {text!r}.")
        shapes[name] = tuple(int(size) for size in sizes.split("x"))
    return shapes


def check_choice(flag: str, value: str, known: Collection[str], available: Collection[str] | None = None) -> None:
    remedy = f"Use {' or '.join(available or known)}."
    if value not in known:
        raise SettingsError(f"{flag} cannot be {value!r}. {remedy}")
    if value not in (available or known):
        raise UnsupportedError(f"{flag} {value} is not available yet. {remedy}")


def check_count(flag: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise SettingsError(f"{flag} must be a whole number, {least} or more, not {value!r}.")
