"""Profiles one model on several devices at once. If one device fails, the others' results are kept."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager

from palmtop.errors import Interrupted, PalmtopError, SettingsError
from palmtop.machines.process import Progress
from palmtop.options import ProfileOptions
from palmtop.profiling.executors.executor import LOCAL
from palmtop.profiling.executors.session import ProfilingSession
from palmtop.profiling.profile import profile_model
from palmtop.records.profile import Fleet, Report


def profile_fleet(
    session_on: Callable[[str, Progress], AbstractContextManager[ProfilingSession]],
    devices: Sequence[str],
    options: ProfileOptions,
    progress: Progress,
) -> Fleet:
    """Profile the other devices in parallel threads, then this machine. Raise only if no device gave a report."""
    if not devices:
        raise SettingsError("The list of devices is empty. Name one, or leave it out for this machine.")
    if len(set(devices)) < len(devices):
        raise SettingsError("Name each --device once: two runs on one device would slow each other.")
    reports: dict[str, Report] = {}
    failures: dict[str, str] = {}
    stopping = threading.Event()

    def profile_on(device: str) -> None:
        def report_progress(message: str) -> None:
            if stopping.is_set():  # Ctrl-C reaches only the main thread.
                raise KeyboardInterrupt
            progress(f"{device}: {message}")

        try:
            with session_on(device, report_progress) as session:
                reports[device] = profile_model(session, options)
        except PalmtopError as error:
            failures[device] = str(error)
        except KeyboardInterrupt as interruption:
            stopping.set()
            if isinstance(interruption, Interrupted):
                reports[device] = interruption.record

    with ThreadPoolExecutor(len(devices)) as pool:
        runs = [pool.submit(profile_on, device) for device in devices if device != LOCAL]
        try:
            wait(runs)
        except KeyboardInterrupt:
            stopping.set()
    for run in runs:
        run.result()
    if LOCAL in devices:  # Last, since this machine has been compiling for the others.
        profile_on(LOCAL)

    if not reports:
        if stopping.is_set():
            raise KeyboardInterrupt
        raise PalmtopError("\n".join(f"{device}: {failures[device]}" for device in devices))
    fleet = Fleet(
        reports=[reports[device] for device in devices if device in reports],
        failures={device: failures.get(device, "Interrupted.") for device in devices if device not in reports},
    )
    if stopping.is_set():
        raise Interrupted(fleet)
    return fleet
