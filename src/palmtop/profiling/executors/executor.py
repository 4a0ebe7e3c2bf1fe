"""The base class of executors, and the compiled model that they hand back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from palmtop import importers
from palmtop.backends.backend import Capabilities, find_backend
from palmtop.backends.registry import is_external
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.layer_table import LayerTable
    from palmtop.backends.precisions import Choice
    from palmtop.backends.roofline import HardwareLimits
    from palmtop.backends.settings import Settings
    from palmtop.compiler import Job
    from palmtop.events import Event, Schedule
    from palmtop.inputs import Feed
    from palmtop.machines.description import Description
    from palmtop.machines.process import Progress
    from palmtop.machines.sensors import Sensors
    from palmtop.records.profile import Machine

LOCAL = "local"


class CompiledModel(NamedTuple):
    """A job that has been compiled, and installed where its executor will run it."""

    job: Job
    signature: Signature
    details: Mapping[str, str]
    choice: Choice | None
    layer_table: LayerTable | None
    compile_seconds: float | None  # None if the model was in the cache
    compile_peak_mb: float | None  # None if the model was in the cache
    handle: Any = None  # whatever the executor needs to find the model again


class Executor(ABC):
    """A device on which models are measured. Every method raises a `PalmtopError` for what a user can act on."""

    description: Description | None = None
    """The hardware of a phone or board. It is None for this machine and for a browser."""
    gaps: Mapping[str, str] = MappingProxyType({})
    """Why this executor leaves some of a report's fields null, by the field's dotted path."""

    @property
    @abstractmethod
    def machine(self) -> Machine:
        """The device, as a report describes it."""

    @property
    @abstractmethod
    def default_threads(self) -> int:
        """How many fast cores a model may use."""

    @property
    @abstractmethod
    def sensors(self) -> Sensors:
        """The device's readings of temperature, clock speed and power."""

    @abstractmethod
    def available_backends(self) -> dict[str, Capabilities]:
        """Those of palmtop's own backends that can run here, with what each can do."""

    def capabilities(self, backend: str) -> Capabilities:
        """What one backend can do here. Raises `UnsupportedError` with the reason if it cannot run."""
        found = None if is_external(backend) else self.available_backends().get(backend)
        return found or find_backend(backend).capabilities()

    def read_signature(self, model: str) -> Signature:
        """Find what a model takes without compiling it, so that bad inputs are refused early."""
        return Signature.of(importers.load(model).graph)

    @abstractmethod
    def limits(self, settings: Settings) -> HardwareLimits:
        """Measure the device's peak arithmetic and memory bandwidth, for the settings' backend and threads."""

    @abstractmethod
    def compile(self, job: Job, progress: Progress) -> CompiledModel:
        """Compile the job, and install it on the device."""

    @abstractmethod
    def measure(
        self, compiled: CompiledModel, feeds: Sequence[Feed], schedule: Schedule
    ) -> Generator[Event, None, None]:
        """Run the schedule in a fresh process, which ends if the generator is closed."""

    @abstractmethod
    def outputs(self, compiled: CompiledModel, feeds: Sequence[Feed]) -> list[Feed]:
        """Run the model once on each feed, untimed, and return its outputs."""


def available_among(names: Iterable[str], capabilities: Callable[[str], Capabilities]) -> dict[str, Capabilities]:
    """The capabilities of each named backend, leaving out those that cannot run."""
    available = {}
    for name in names:
        with suppress(UnsupportedError):
            available[name] = capabilities(name)
    return available
