"""palmtop: a compiler, runtime and profiler for neural networks on phones, boards and browsers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from palmtop.errors import (
    DeviceError,
    InputError,
    Interrupted,
    ModelError,
    PalmtopError,
    SettingsError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from palmtop.backends.cpu.explain import plan
    from palmtop.backends.model import Model
    from palmtop.commands.bench import bench
    from palmtop.commands.compare import compare
    from palmtop.commands.compile import compile
    from palmtop.commands.devices import devices
    from palmtop.commands.export import export
    from palmtop.commands.inspect import inspect
    from palmtop.commands.profile import profile
    from palmtop.commands.report import report
    from palmtop.commands.tune import tune
    from palmtop.hardware import Caches
    from palmtop.records.comparison import Comparison
    from palmtop.records.profile import Fleet, Report
    from palmtop.records.tuning import Tuning

__all__ = [
    "Caches", "Comparison", "DeviceError", "Fleet", "InputError", "Interrupted", "Model", "ModelError", "PalmtopError",
    "Report", "SettingsError", "Tuning", "UnsupportedError",
    "bench", "compare", "compile", "devices", "export", "inspect", "plan", "profile", "report", "tune",
]  # fmt: skip

# Imported on first use, so that `--help` and a cached model start quickly. A name that is not listed here
# is a command, and is in the module of the same name under `commands`.
_MODULES = {
    "plan": "backends.cpu.explain",
    "Caches": "hardware",
    "Model": "backends.model",
    "Report": "records.profile",
    "Fleet": "records.profile",
    "Tuning": "records.tuning",
    "Comparison": "records.comparison",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'palmtop' has no attribute {name!r}")
    return getattr(import_module(f"palmtop.{_MODULES.get(name, f'commands.{name}')}"), name)
