"""palmtop: a compiler, runtime and profiler for neural networks on phones, boards and browsers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from palmtop.errors import InputError, Interrupted, ModelError, PalmtopError, SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends import Model
    from palmtop.backends.cpu.explain import plan
    from palmtop.commands.profile import profile
    from palmtop.hardware import Caches
    from palmtop.profiling.compiling import compile
    from palmtop.profiling.report import Report

__all__ = [
    "Caches", "InputError", "Model", "ModelError", "PalmtopError", "Report", "SettingsError", "UnsupportedError",
    "compile", "plan", "profile",
]  # fmt: skip

# Imported on first use, so that `--help` and a cached model start quickly.
_HOMES = {
    "compile": "palmtop.profiling.compiling",
    "Caches": "palmtop.hardware",
    "plan": "palmtop.backends.cpu.explain",
    "Model": "palmtop.backends",
    "Report": "palmtop.profiling.report",
    "Fleet": "palmtop.profiling.report",
    "Tuning": "palmtop.profiling.records",
    "Comparison": "palmtop.profiling.records",
    **{
        command: f"palmtop.commands.{command}"
        for command in ("bench", "compare", "devices", "export", "inspect", "profile", "report", "tune")
    },
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'palmtop' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
