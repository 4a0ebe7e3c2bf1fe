"""Turns settings into the options of WebNN's browser runtime.

Only the page can tell a phone from a desktop, so it gets the defaults for both.
"""

from typing import Any

from palmtop.backends.backend import require_precision
from palmtop.backends.settings import Settings
from palmtop.errors import SettingsError

PRECISIONS = ("fp32", "fp16", "int8", "auto")
ACCELERATORS = ("cpu", "gpu", "npu")
ALLOWED = {"power": ("default", "high-performance", "low-power"), "graphs": tuple(map(str, range(1, 17)))}

DEFAULTS = {
    "desktop": {"prefer": ["gpu", "npu", "cpu"], "power": "default", "graphs": 4},
    "phone": {"prefer": ["npu", "gpu", "cpu"], "power": "low-power", "graphs": 2},
}
"""The first device in `prefer` that is really there runs the model. Each of the cached `graphs` holds the weights."""

_LOW_POWER = {"prefer": ["npu", "gpu", "cpu"], "power": "low-power"}
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {},
    "performance": {"prefer": ["gpu", "npu", "cpu"], "power": "high-performance"},
    "balanced": {"prefer": [], "power": "default"},  # the browser's choice
    "low-power": _LOW_POWER,
    "low-memory": _LOW_POWER | {"graphs": 1},
}


def read_options(settings: Settings) -> dict[str, Any]:
    """Return the preset's options, overridden by those that were given."""
    require_precision(settings, PRECISIONS)
    options = dict(_PRESETS[settings.preset])
    for name, value in settings.options:
        if name not in ALLOWED:
            raise SettingsError(f"The webnn backend has no option called {name!r}. Use one of: {', '.join(ALLOWED)}.")
        allowed = ALLOWED[name]
        if value not in allowed:
            wanted = f"from 1 to {allowed[-1]}" if name == "graphs" else f"one of {', '.join(allowed)}"
            raise SettingsError(f"{name} must be {wanted}, not {value!r}.")
        options[name] = int(value) if name == "graphs" else value
    if settings.accelerator is not None:
        if settings.accelerator not in ACCELERATORS:
            raise SettingsError(f"WebNN's --accelerator is cpu, gpu or npu, not {settings.accelerator!r}.")
        options["accelerator"] = settings.accelerator
    return options
