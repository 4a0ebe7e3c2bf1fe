"""What a machine is, what it can sense and run, and which phones are attached to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from palmtop import hardware
from palmtop.backends.backend import find_backend
from palmtop.backends.cpu.machine import host_features
from palmtop.backends.registry import BROWSER_BACKENDS, NATIVE_BACKENDS, backend_names
from palmtop.backends.settings import Settings
from palmtop.commands.browser_support import survey_browser
from palmtop.compiler import Job
from palmtop.errors import DeviceError, PalmtopError
from palmtop.events import Finished, Schedule
from palmtop.graph import Graph
from palmtop.inputs import Feed
from palmtop.inputs.sizes import installed_bytes
from palmtop.machines import adb
from palmtop.machines.description import Description
from palmtop.machines.process import Progress, call_in_fresh_process
from palmtop.machines.sensors import Sensors
from palmtop.profiling.executors.executor import Executor
from palmtop.profiling.executors.selection import open_executor
from palmtop.records.devices import AttachedPhone, Availability, CacheSizes, CoreCluster, Devices


def survey(device: str | None, progress: Progress, asks_browser: bool = False) -> Devices:
    """This machine's browser is always asked. A phone's would come to the front of its screen."""
    phones, why_no_phones = None, None
    with open_executor(device) as executor:
        if description := executor.description:
            processor, features, memory = description.processor, description.features, description.memory_bytes
            backends = [
                with_accelerators(availability(name, description), executor, progress) for name in NATIVE_BACKENDS
            ]
        else:
            processor, memory = hardware.host(), installed_bytes()
            features = tuple(sorted(host_features()))
            backends = call_in_fresh_process(_every_backend)  # Drivers are not loaded into the caller.
            try:
                phones = [AttachedPhone(device=x.device, model=x.model, obstacle=x.problem) for x in adb.attached()]
            except DeviceError as error:
                why_no_phones = str(error)
        browser, in_browser = survey_browser(device) if asks_browser or not description else ({}, [])
        return Devices(
            machine=executor.machine,
            clusters=[_cores(cluster) for cluster in processor.clusters],
            features=features,
            memory_bytes=memory,
            default_threads=executor.default_threads,
            sensors=_working(executor.sensors),
            why_no_energy=executor.sensors.why_no_energy,
            backends=backends + in_browser,
            phones=phones,
            why_no_phones=why_no_phones,
            browser=browser,
        )


def availability(backend: str, device: Description | None = None) -> Availability:
    try:
        offer = find_backend(backend).native_capabilities(device) if device else find_backend(backend).capabilities()
    except PalmtopError as error:
        return Availability(backend=backend, obstacle=str(error))
    return Availability(backend=backend, devices=offer.devices, precisions=offer.precisions, software=offer.software)


def with_accelerators(
    offer: Availability, executor: Executor, progress: Progress, model: str | None = None, feed: Feed | None = None
) -> Availability:
    """Adds the devices that the backend has to ask the executor for, or why that failed."""

    def ask(asked_about: str | Callable[[], Graph], settings: Settings) -> Mapping[str, str]:
        progress(f"Asking {offer.backend} for its devices")
        prepared = executor.prepare(Job(asked_about, settings), progress)
        zeros = feed or {x.name: np.zeros(tuple(map(int, x.shape)), x.dtype) for x in prepared.signature.inputs}
        *_, last = executor.measure(prepared, [zeros], Schedule())
        assert isinstance(last, Finished)
        return last.details

    if offer.obstacle:
        return offer
    try:
        return offer.model_copy(update={"accelerators": find_backend(offer.backend).list_accelerators(ask, model)})
    except PalmtopError as error:
        return offer.model_copy(update={"obstacle": str(error)})


def _every_backend(progress: Progress) -> list[Availability]:
    return [availability(name) for name in backend_names() if name not in BROWSER_BACKENDS]


def _cores(cluster: hardware.Cluster) -> CoreCluster:
    return CoreCluster(
        name=cluster.name,
        cpus=cluster.cpus,
        tier=cluster.tier.name.lower(),
        max_mhz=cluster.max_khz / 1000 or None,
        caches=CacheSizes(**cluster.caches._asdict()),
    )


def _working(sensors: Sensors) -> list[str]:
    reading = sensors.read()
    values = {
        f"energy ({sensors.source})": sensors.source,
        "temperature": reading.celsius,
        "battery": reading.battery_percent,
        "clock speed": reading.clock_mhz,
        "throttling": reading.throttled,
    }
    return [name for name, value in values.items() if value is not None]
