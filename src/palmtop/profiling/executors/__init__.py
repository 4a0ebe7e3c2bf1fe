"""An executor is a place where models are compiled for and measured: this machine, a phone, a board or a browser."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.backend import Capabilities
    from palmtop.backends.compilation import Chooser
    from palmtop.backends.layer_table import LayerTable
    from palmtop.backends.roofline import HardwareLimits
    from palmtop.backends.settings import Choice, Settings
    from palmtop.backends.signature import Signature
    from palmtop.events import Event, Schedule
    from palmtop.graph import Graph
    from palmtop.inputs import Feed
    from palmtop.machines.process import Progress
    from palmtop.machines.sensors import Sensors
    from palmtop.records.profile import Machine

LOCAL = "local"


class Job(NamedTuple):
    """What to compile. All of it can be pickled."""

    model: str | Callable[[], Graph]  # a name or path, or a function that builds a graph
    settings: Settings
    chooser: Chooser | None = None  # if the precision is `auto`


class CompiledModel(NamedTuple):
    """A subject that is compiled and in place."""

    job: Job
    signature: Signature
    details: Mapping[str, str]
    choice: Choice | None
    layer_table: LayerTable | None
    compile_seconds: float | None  # None if it was in the cache, like the next
    compile_peak_mb: float | None
    place: Any = None  # the executor's own


class Executor(Protocol):
    """Every method raises a `PalmtopError` for what a user can act on.

    It may have `gaps`, its own reasons for a report's nulls, and `offer(backend)`, which raises why that cannot run.
    With `read_signature(model)`, inputs are checked before anything is compiled.
    """

    @property
    def machine(self) -> Machine: ...

    @property
    def default_threads(self) -> int:
        """How many fast cores a model may use."""

    @property
    def sensors(self) -> Sensors: ...

    def offers(self) -> dict[str, Capabilities]:
        """palmtop's own backends that can run here."""

    def limits(self, settings: Settings) -> HardwareLimits: ...

    def prepare(self, job: Job, progress: Progress) -> CompiledModel: ...

    def measure(
        self, prepared: CompiledModel, feeds: Sequence[Feed], schedule: Schedule
    ) -> Generator[Event, None, None]:
        """Carry out the job in a fresh process, which ends if the generator is closed."""

    def outputs(self, prepared: CompiledModel, feeds: Sequence[Feed]) -> list[Feed]: ...


def read_signature(model: str) -> Signature:
    """What a model takes, without compiling it."""
    from palmtop import importers
    from palmtop.backends.signature import Signature

    return Signature.of(importers.load(model).graph)


def offers_among(names: Iterable[str], offer: Callable[[str], Capabilities]) -> dict[str, Capabilities]:
    """Of the backends that can run."""
    offers = {}
    for name in names:
        with suppress(UnsupportedError):
            offers[name] = offer(name)
    return offers


def open_executor(device: str | None, platform: str = "generic", backend: str = "") -> AbstractContextManager[Executor]:
    """With no device named, it is the one attached phone for Android, if there is one, and otherwise this machine.

    It is that device's browser for a browser's backend, and for `auto` on the web.
    """
    if backend in BROWSER_BACKENDS or (platform, backend) == ("web", "auto"):
        browser: AbstractContextManager[Executor] = import_module(f"{__name__}.browser").open_browser(device or LOCAL)
        return browser
    if device != LOCAL and (device is not None or platform == "android"):
        executor: AbstractContextManager[Executor] | None = import_module(f"{__name__}.remote").find_executor(device)
        if executor is not None:
            return executor
    from palmtop.profiling.executors.local import LocalExecutor

    return nullcontext(LocalExecutor())
