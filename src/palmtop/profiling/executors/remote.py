"""The executor for a phone or board. Models are compiled here and timed on the device, which needs no Python."""

import os
import shlex
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from palmtop.backends import probes, roofline
from palmtop.backends.backend import Capabilities, find_backend
from palmtop.backends.native.platforms import PLATFORMS, Platform
from palmtop.backends.registry import NATIVE_BACKENDS
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.errors import DeviceError, UnsupportedError
from palmtop.events import Batch, Event, Finished, Schedule
from palmtop.exporting import runner
from palmtop.exporting.library import Library
from palmtop.graph import Array
from palmtop.inputs import Feed
from palmtop.machines import adb
from palmtop.machines.description import Description, describe
from palmtop.machines.drafts import draft_folder
from palmtop.machines.link import Link, connect
from palmtop.machines.process import Progress, call_in_fresh_process
from palmtop.machines.sensors import Sensors
from palmtop.machines.shell import ScriptError
from palmtop.machines.store import Store
from palmtop.options import silent
from palmtop.profiling.executors.executor import CompiledModel, Executor, available_among
from palmtop.profiling.executors.linking import link_job
from palmtop.records.profile import Machine

RAMP_SECONDS = 0.1
"""A phone raises its clocks only after some tens of milliseconds of work, which is longer than a probe takes."""
_KILLED_BY = 128  # A shell gives this plus the signal's number as the exit status of a killed process.
_CANNOT_EXECUTE = (126, 127)


def find_executor(device: str | None) -> AbstractContextManager[Executor] | None:
    """The named device's executor. With no name, it is that of the one attached phone, or None if there is none."""
    if device is None and not adb.attached():
        return None
    return _open("adb" if device is None else device)


@contextmanager
def _open(device: str) -> Iterator[Executor]:
    with connect(device) as link:
        yield RemoteExecutor(link)


class InstalledFiles(NamedTuple):
    """A library, and the paths of its files on the device. Their copies on this machine have been deleted."""

    library: Library
    runner: str
    code: str
    weights: str


class RemoteExecutor(Executor):
    """Runs models on a device through a `Link`. Any thread may use it."""

    description: Description

    def __init__(self, link: Link) -> None:
        self._link = link
        self.description = describe(link)
        self._platform = platform_of(self.description, link.device)
        self._store = Store(link)
        self._limits: dict[roofline.ProbePlan, roofline.HardwareLimits] = {}

    @cached_property
    def machine(self) -> Machine:
        return machine_of(self.description, self._link.device)

    @property
    def default_threads(self) -> int:
        return len(self.description.fast_cpus)

    @cached_property
    def sensors(self) -> Sensors:
        return Sensors(self._link.probe, self.description.system, self.description.fast_cpus)

    def available_backends(self) -> dict[str, Capabilities]:
        return available_among(NATIVE_BACKENDS, lambda name: find_backend(name).native_capabilities(self.description))

    def limits(self, settings: Settings) -> roofline.HardwareLimits:
        plan = find_backend(settings.backend).probe_plan(settings, self.description.processor)
        if plan not in self._limits:
            works = probes.works_for(plan)
            job = Job(partial(probes.probe_graph, works), plan.settings, graph_key=works)
            probe = self.compile(job, silent)
            self._limits[plan] = probes.measure_limits(plan, partial(self._time_probe, probe))
        return self._limits[plan]

    def compile(self, job: Job, progress: Progress) -> CompiledModel:
        # This raises the reason if the backend cannot run on the device.
        find_backend(job.settings.backend).native_capabilities(self.description)
        with draft_folder() as folder:
            linked = call_in_fresh_process(partial(link_job, job, self._platform, folder), progress)
            library = linked.library
            installed = InstalledFiles(
                library, *self._store.provide([linked.runner, library.path, library.weights], progress)
            )
        # Only the device knows which of the library's variants it will take.
        *_, loaded = self._run(installed, job.settings, [], None)
        assert isinstance(loaded, Finished)
        layer_table = library.layer_table(loaded.details)
        cost = (linked.seconds, linked.peak_mb)
        return CompiledModel(job, library.signature, loaded.details, linked.choice, layer_table, *cost, installed)

    def measure(
        self, compiled: CompiledModel, feeds: Sequence[Feed], schedule: Schedule
    ) -> Generator[Event, None, None]:
        with closing(self._run(compiled.handle, compiled.job.settings, feeds, schedule)) as events:
            yield from (event for event in events if not isinstance(event, runner.Outputs))

    def outputs(self, compiled: CompiledModel, feeds: Sequence[Feed]) -> list[Feed]:
        events = self._run(compiled.handle, compiled.job.settings, feeds, None)
        return [event.arrays for event in events if isinstance(event, runner.Outputs)]

    def _time_probe(self, probe: CompiledModel, asked: Sequence[Array], tries: int) -> list[tuple[Array, float]]:
        """For each of the `asked` amounts of work, return the work that the probe did and its fastest time.

        All are timed in one process, and twice over, because the first runs find the device's clocks low.
        """
        feeds = [{probes.AMOUNTS: amounts} for amounts in asked for _ in range(tries)]
        events = self.measure(probe, feeds, Schedule(iterations=2 * len(feeds), min_seconds=RAMP_SECONDS))
        times = [seconds for event in events if isinstance(event, Batch) for seconds in event.seconds]
        fastest = [min(times[first :: len(feeds)]) for first in range(len(feeds))]
        done = [result[probes.DONE] for result in self.outputs(probe, feeds[::tries])]
        return [(amounts, min(fastest[i * tries : (i + 1) * tries])) for i, amounts in enumerate(done)]

    def _run(
        self, installed: InstalledFiles, settings: Settings, feeds: Sequence[Feed], schedule: Schedule | None
    ) -> Generator[Event | runner.Outputs, None, None]:
        """Start the runner on the device, and yield what it reports. With no schedule, it reports the outputs."""
        library = installed.library
        inputs = self._send(library, feeds) if feeds else ""
        files = runner.Files(installed.runner, installed.code, installed.weights, inputs)
        isa_cap = os.environ.get("PALMTOP_ISA", "").strip().lower()
        options = {"instruction_set": isa_cap} if isa_cap and "instruction_set" in library.options else {}
        cpus = self.description.cpus_for(settings.threads)
        command = shlex.join(runner.arguments(files, library, schedule, settings.threads, cpus, options))
        with closing(self._lines(f"cd {shlex.quote(self._store.run_folder)} && exec {command}")) as lines:
            yield from runner.read_stream(lines, library)
            list(lines)  # Reading to the end frees the device's shell for the next run.

    def _send(self, library: Library, feeds: Sequence[Feed]) -> str:
        """Copy the feeds to the device, and return their path there."""
        with draft_folder() as folder:
            runner.write_feeds(Path(folder, "feeds"), library.signature, feeds)
            return self._store.provide_temporary(Path(folder, "feeds"))

    def _lines(self, script: str) -> Generator[str, None, None]:
        """Yield the lines that a script prints on the device. If it fails, raise a `DeviceError` that says why."""
        last = ""
        try:
            with closing(self._link.stream(script)) as lines:
                for last in lines:
                    yield f"{last}\n"
        except ScriptError as error:
            raise DeviceError(_explain_exit(self._link.device, error.status, last)) from None


def machine_of(device: Description, name: str) -> Machine:
    """Describe a device as a report does."""
    return Machine(
        device=name,
        processor=device.chip or device.processor.name,
        architecture=device.processor.architecture,
        usable_cpus=len(device.allowed),
        system=device.release or "Linux",
        python_version=None,
        palmtop_version=version("palmtop"),
        name=device.title if device.model else None,
        platform="android" if device.system == "android" else None,
        details=device.details,
    )


def platform_of(device: Description, name: str) -> Platform:
    """The platform to link for, with the device's own cache sizes and C library."""
    architecture = device.processor.architecture
    for platform in PLATFORMS.values():
        if (platform.system, platform.architecture) == (device.system, architecture):
            loader = f"/lib/ld-musl-{architecture}.so.1" if device.abi == "musl" else platform.loader
            return platform._replace(caches=device.processor.caches, loader=loader)
    if architecture in ("arm", "x86", "i686") or architecture.startswith("armv"):
        system = f"Android ({device.abi})" if device.system == "android" else f"Linux ({architecture})"
        raise UnsupportedError(f"{name} ({device.title}) runs a 32-bit {system}. Use a device with a 64-bit system.")
    raise UnsupportedError(f"palmtop has no kernels for {architecture}, which {name} has. It needs AArch64 or x86-64.")


def _explain_exit(device: str, status: int, last_line: str) -> str:
    if status == _KILLED_BY + signal.SIGKILL:
        return f"{device} killed the process that ran the model, most likely for lack of memory. Try smaller inputs."
    if status in _CANNOT_EXECUTE:
        return f"{device} cannot start palmtop's runner ({last_line}). Check that programs may run from that folder."
    cause = f"signal {status - _KILLED_BY}" if status > _KILLED_BY else f"exit status {status}"
    return f"The process that ran the model on {device} ended early ({cause}). Please report this, with the options."
