"""Asks a browser what it supports, for `devices` and `inspect`."""

from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.commands.availability import browser_availability
from palmtop.errors import PalmtopError
from palmtop.profiling.executors.browser import BrowserExecutor, open_browser
from palmtop.profiling.executors.executor import LOCAL
from palmtop.records.devices import Availability


def survey_browser(device: str | None) -> tuple[dict[str, str], list[Availability]]:
    """The facts about a device's browser, and each browser backend's availability. With no browser, each says why."""
    try:
        with open_browser(device or LOCAL) as executor:
            return browser_facts(executor), [browser_availability(executor, name) for name in executor.backends]
    except PalmtopError as error:
        return {}, [Availability(backend=name, obstacle=str(error)) for name in BROWSER_BACKENDS]


def browser_facts(executor: BrowserExecutor) -> dict[str, str]:
    """The browser's name and the web features that it has, under the headings that a report shows."""
    features = executor.features()
    available = executor.available_backends()
    devices = {name: "; ".join(available[name].devices) if name in available else "no" for name in BROWSER_BACKENDS}
    simd = "128-bit" if features["simd"] else "no"
    return {
        "Name": executor.machine.details["browser"],
        "SIMD": "128-bit, and relaxed" if features["relaxedSimd"] else simd,
        "Threads": "yes, in a cross-origin isolated page" if features["threads"] else "no",
        "WebGL": features["webgl"] or "no",
        "WebGPU": devices["webgpu"],
        "WebNN": devices["webnn"],
    }
