"""Whether each backend can run on a device, and with what, for `devices` and `inspect`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from palmtop.backends.backend import Capabilities, find_backend
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.compiler import Job
from palmtop.errors import PalmtopError
from palmtop.events import Finished, Schedule
from palmtop.graph import Graph
from palmtop.inputs import Feed
from palmtop.machines.description import Description
from palmtop.machines.process import Progress
from palmtop.profiling.executors.browser import BrowserExecutor
from palmtop.profiling.executors.executor import Executor
from palmtop.records.devices import Availability


def availability(name: str, device: Description | None = None) -> Availability:
    """What a backend can do on this machine or on `device`, or else why it cannot run there."""
    try:
        backend = find_backend(name)
        capabilities = backend.native_capabilities(device) if device else backend.capabilities()
    except PalmtopError as error:
        return Availability(backend=name, obstacle=str(error))
    return _available(name, capabilities, facts={})


def browser_availability(executor: BrowserExecutor, name: str) -> Availability:
    """What a browser backend can do in the executor's browser, or else why it cannot run there."""
    try:
        capabilities = executor.capabilities(name)
    except PalmtopError as error:
        return Availability(backend=name, obstacle=str(error))
    return _available(name, capabilities, find_browser_backend(name).describe_support(executor.backend_features(name)))


def with_accelerators(
    available: Availability, executor: Executor, progress: Progress, model: str | None = None, feed: Feed | None = None
) -> Availability:
    """Add the accelerators that the backend discovers by running a model on the executor, or why that run failed."""

    def run(source: str | Callable[[], Graph], settings: Settings) -> Mapping[str, str]:
        progress(f"Asking {available.backend} for its devices")
        compiled = executor.compile(Job(source, settings), progress)
        specs = compiled.signature.inputs
        inputs = feed or {spec.name: np.zeros(tuple(map(int, spec.shape)), spec.dtype) for spec in specs}
        *_, finished = executor.measure(compiled, [inputs], Schedule())
        assert isinstance(finished, Finished)
        return finished.details

    if available.obstacle:
        return available
    try:
        accelerators = find_backend(available.backend).list_accelerators(run, model)
    except PalmtopError as error:
        return available.model_copy(update={"obstacle": str(error)})
    return available.model_copy(update={"accelerators": accelerators})


def _available(name: str, capabilities: Capabilities, facts: dict[str, str]) -> Availability:
    return Availability(
        backend=name,
        devices=capabilities.devices,
        precisions=capabilities.precisions,
        software=capabilities.software,
        facts=facts,
    )
