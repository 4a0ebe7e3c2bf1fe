"""The work of `palmtop devices`: a machine's processor, sensors and backends, and the phones attached to it."""

from __future__ import annotations

from palmtop import hardware
from palmtop.backends.cpu.machine import host_features
from palmtop.backends.registry import BROWSER_BACKENDS, NATIVE_BACKENDS, backend_names
from palmtop.commands.availability import availability, with_accelerators
from palmtop.commands.browser_support import survey_browser
from palmtop.errors import DeviceError
from palmtop.inputs.sizes import installed_bytes
from palmtop.machines import adb
from palmtop.machines.process import Progress, call_in_fresh_process
from palmtop.machines.sensors import Sensors
from palmtop.profiling.executors.selection import open_executor
from palmtop.records.devices import AttachedPhone, Availability, CacheSizes, CoreCluster, Devices


def survey(device: str | None, progress: Progress, asks_browser: bool = False) -> Devices:
    """Describe this machine, or the device.

    This machine's browser is always asked what it supports. A phone's is asked only with `asks_browser`, because that
    brings it to the front of the phone's screen.
    """
    with open_executor(device) as executor:
        remote = executor.description
        phones = why_no_phones = None
        if remote:
            processor = remote.processor
            features = remote.features
            memory = remote.memory_bytes
            backends = [with_accelerators(availability(name, remote), executor, progress) for name in NATIVE_BACKENDS]
        else:
            processor = hardware.host()
            features = tuple(sorted(host_features()))
            memory = installed_bytes()
            backends = call_in_fresh_process(_local_backends)  # so that no GPU driver is loaded into the caller
            try:
                phones = _attached_phones()
            except DeviceError as error:
                why_no_phones = str(error)
        browser, browser_backends = survey_browser(device) if asks_browser or not remote else ({}, [])
        return Devices(
            machine=executor.machine,
            clusters=[_core_cluster(cluster) for cluster in processor.clusters],
            features=features,
            memory_bytes=memory,
            default_threads=executor.default_threads,
            sensors=_working_sensors(executor.sensors),
            why_no_energy=executor.sensors.why_no_energy,
            backends=backends + browser_backends,
            phones=phones,
            why_no_phones=why_no_phones,
            browser=browser,
        )


def _attached_phones() -> list[AttachedPhone]:
    return [AttachedPhone(device=phone.device, model=phone.model, obstacle=phone.problem) for phone in adb.attached()]


def _local_backends(progress: Progress) -> list[Availability]:
    return [availability(name) for name in backend_names() if name not in BROWSER_BACKENDS]


def _core_cluster(cluster: hardware.Cluster) -> CoreCluster:
    return CoreCluster(
        name=cluster.name,
        cpus=cluster.cpus,
        tier=cluster.tier.name.lower(),
        max_mhz=cluster.max_khz / 1000 or None,
        caches=CacheSizes(**cluster.caches._asdict()),
    )


def _working_sensors(sensors: Sensors) -> list[str]:
    """The names of the sensors that give a reading."""
    reading = sensors.read()
    values = {
        f"energy ({sensors.source})": sensors.source,
        "temperature": reading.celsius,
        "battery": reading.battery_percent,
        "clock speed": reading.clock_mhz,
        "throttling": reading.throttled,
    }
    return [name for name, value in values.items() if value is not None]
