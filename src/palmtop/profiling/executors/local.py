"""The executor for this machine.

Whatever touches a model runs in a fresh process, so that the caller's own memory and threads are not measured.
"""

import platform
import time
from collections.abc import Generator, Sequence
from functools import cached_property, partial
from importlib.metadata import version

from palmtop import hardware
from palmtop.backends.backend import Capabilities, find_backend
from palmtop.backends.probes import measure_limits
from palmtop.backends.registry import BROWSER_BACKENDS, backend_names, is_external
from palmtop.backends.roofline import HardwareLimits
from palmtop.backends.settings import Settings
from palmtop.compiler import Job
from palmtop.events import Event, Schedule
from palmtop.inputs import Feed
from palmtop.machines.process import Progress, call_in_fresh_process, stream_from_fresh_process
from palmtop.machines.sensors import Sensors, local_sensors
from palmtop.profiling.executors import measure
from palmtop.profiling.executors.executor import LOCAL, CompiledModel, Executor, available_among
from palmtop.records.profile import Machine


class LocalExecutor(Executor):
    @cached_property
    def machine(self) -> Machine:
        return Machine(
            device=LOCAL,
            processor=hardware.host().name,
            architecture=hardware.host().architecture,
            usable_cpus=hardware.usable_cpus(),
            system=f"{platform.system()} {platform.release()}",
            python_version=platform.python_version(),
            palmtop_version=version("palmtop"),
        )

    @property
    def default_threads(self) -> int:
        return hardware.default_threads()

    @cached_property
    def sensors(self) -> Sensors:
        return local_sensors()

    def available_backends(self) -> dict[str, Capabilities]:
        return self._available_backends

    @cached_property
    def _available_backends(self) -> dict[str, Capabilities]:
        return call_in_fresh_process(_available_backends)

    def limits(self, settings: Settings) -> HardwareLimits:
        return call_in_fresh_process(partial(_limits, settings))

    def compile(self, job: Job, progress: Progress) -> CompiledModel:
        return call_in_fresh_process(partial(measure.compile, job), progress)

    def measure(
        self, compiled: CompiledModel, feeds: Sequence[Feed], schedule: Schedule
    ) -> Generator[Event, None, None]:
        load = partial(measure.load, compiled.job)
        return stream_from_fresh_process(partial(measure.time_runs, load, feeds, schedule, time.perf_counter()))

    def outputs(self, compiled: CompiledModel, feeds: Sequence[Feed]) -> list[Feed]:
        return call_in_fresh_process(partial(measure.collect_outputs, compiled.job, feeds))


def _available_backends(progress: Progress) -> dict[str, Capabilities]:
    own = (name for name in backend_names() if name not in BROWSER_BACKENDS and not is_external(name))
    return available_among(own, lambda name: find_backend(name).capabilities())


def _limits(settings: Settings, progress: Progress) -> HardwareLimits:
    return measure_limits(find_backend(settings.backend).probe_plan(settings, hardware.host()))
