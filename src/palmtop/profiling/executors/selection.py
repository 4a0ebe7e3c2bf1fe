"""Opens the executor that a device, a platform and a backend call for. Only that one is imported."""

from contextlib import AbstractContextManager, nullcontext

from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.profiling.executors.executor import LOCAL, Executor


def open_executor(device: str | None, platform: str = "generic", backend: str = "") -> AbstractContextManager[Executor]:
    """With no device named, use the one attached phone for Android, if there is one, and otherwise this machine.

    A browser's backend, and `auto` on the web, get that device's browser.
    """
    if backend in BROWSER_BACKENDS or (platform, backend) == ("web", "auto"):
        from palmtop.profiling.executors.browser import open_browser

        return open_browser(device or LOCAL)
    if device != LOCAL and (device is not None or platform == "android"):
        from palmtop.profiling.executors.remote import find_executor

        if (executor := find_executor(device)) is not None:
            return executor
    from palmtop.profiling.executors.local import LocalExecutor

    return nullcontext(LocalExecutor())
