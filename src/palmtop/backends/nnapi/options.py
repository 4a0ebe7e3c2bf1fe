"""NNAPI's settings. They travel as text to the runtime, where an app may override them."""

import re

from palmtop.backends.backend import require_precision
from palmtop.backends.settings import Settings
from palmtop.errors import SettingsError

PRECISIONS = ("fp32", "fp16", "auto")

_DEFAULTS = {
    "accelerator": "npu,gpu,cpu",
    "preference": "auto",
    "concurrency": "1",
    "timeout_ms": "none",
    "cache_dir": "",
    "mapped_weights": "true",
    "cpu_fallback": "false",
    "survey": "false",
}
_LOW_POWER = {"preference": "low-power", "concurrency": "1", "timeout_ms": "10000"}
_PRESETS: dict[str | None, dict[str, str]] = {
    None: {},
    "performance": {"accelerator": "gpu,npu,cpu", "preference": "sustained", "concurrency": "4", "timeout_ms": "2000"},
    "balanced": {"preference": "single", "concurrency": "2", "timeout_ms": "5000"},
    "low-power": _LOW_POWER,
    "low-memory": _LOW_POWER,
}
_SWITCH = "true|false", "true or false"
_ALLOWED = {  # each option's pattern, and its description for an error message
    "preference": ("auto|single|sustained|low-power", "auto, single, sustained or low-power"),
    "concurrency": ("[1-8]", "from 1 to 8"),
    "timeout_ms": ("none|[1-9][0-9]{2,8}", "a whole number from 100 up, or none"),
    "cache_dir": (r"[^\0\n]*", "a folder on the phone"),
    "mapped_weights": _SWITCH,
    "cpu_fallback": _SWITCH,
    "survey": _SWITCH,
}


def read_options(settings: Settings) -> dict[str, str]:
    """Return every option's value: the one given, or else the preset's, or else the default."""
    require_precision(settings, PRECISIONS)
    given = {}
    for name, value in settings.options:
        if name not in _ALLOWED:
            raise SettingsError(f"The nnapi backend has no option called {name!r}. Use one of: {', '.join(_ALLOWED)}.")
        pattern, description = _ALLOWED[name]
        given[name] = value if name == "cache_dir" else value.lower()
        if not re.fullmatch(pattern, given[name]):
            raise SettingsError(f"{name} must be {description}, not {value!r}.")
    if settings.accelerator is not None:
        names = [name.strip() for name in settings.accelerator.split(",")]
        if not all(name and name.isprintable() for name in names):
            raise SettingsError(
                f"--accelerator takes npu, gpu, cpu or device names, joined by commas, not {settings.accelerator!r}."
            )
        given["accelerator"] = ",".join(names)
    return _DEFAULTS | _PRESETS[settings.preset] | given
