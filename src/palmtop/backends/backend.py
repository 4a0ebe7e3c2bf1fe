"""What a backend is: a subclass of `Backend`, with a line in `registry`.

A backend turns an optimised graph into a `Build`, which is cached, and loads a cached build as an `Executable`. Its
module is imported at every start that uses it, so it should import its compiler only inside the methods that compile.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from palmtop.backends.registry import BACKENDS, NATIVE_BACKENDS
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.accelerators import Accelerator, RunOnDevice
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.explanation import Explanation
    from palmtop.backends.native.build import NativeBuild
    from palmtop.backends.native.platforms import Platform
    from palmtop.backends.roofline import ProbePlan
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array, Graph, Node, Sizes
    from palmtop.hardware import Caches, Processor
    from palmtop.importers import ModelSource
    from palmtop.machines.description import Description


class Capabilities(NamedTuple):
    """What a backend can do on one machine."""

    devices: tuple[str, ...]  # the devices that it can run on, with the default first
    precisions: tuple[str, ...]  # including `auto`, if the backend supports it
    uses_threads: bool = True
    software: bool = False  # the device only emulates an accelerator, so it is used only when the user names it


class Span(NamedTuple):
    """The time that one step of one run took. `start` is in seconds from the start of the run."""

    layer: str  # a name in the layer table, if the backend has one
    kind: str
    start: float
    seconds: float


class Executable(ABC):
    """A build that is loaded and ready to run. Any thread may call its methods."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        """Run the model once, and return its outputs in the graph's order.

        The inputs are contiguous and have been checked against the signature. `sizes` has the value of each of the
        signature's symbols, in its order.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop the executable's threads and free its memory."""

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """Run the model once with a timer around each step. Raises `UnsupportedError` if there are no timers."""
        raise UnsupportedError("This backend has no timers for its layers.")

    @property
    def details(self) -> Mapping[str, str]:
        """Facts for reports that are known only after loading, such as the driver. They add to the build's details."""
        return {}


class Backend(ABC):
    """One way to run a model. A subclass must write the four abstract methods; the others add optional features."""

    supports_auto: ClassVar[bool] = False
    """Whether `--precision auto` can choose for this backend. One that sets it must write `estimate`."""
    why_auto_stays_fp32: ClassVar[str | None] = None
    """If this is set, `--precision auto` runs in fp32 and reports this reason, rather than being an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    # Compiling and running on this machine

    @abstractmethod
    def capabilities(self) -> Capabilities:
        """What the backend can do here. Raises `UnsupportedError`, with the reason and the remedy, if it cannot run."""

    @abstractmethod
    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        """The nodes of an optimised graph that the backend cannot run, even decomposed, each with the reason."""

    @abstractmethod
    def build(self, graph: Graph, settings: Settings) -> Build:
        """Compile an optimised graph. This is the slow step, and its result is cached.

        The result is a `cache.Build`, whose manifest must have `details`, which tell reports what will really run.
        For a third-party engine that reads ONNX, `external.common.onnx_models` adds them to what the backend's own
        `_convert` returns. An optional section with the key "layer_table" holds a `LayerTable`, which gives reports
        the cost of each layer too.
        """

    @abstractmethod
    def load(self, artifact: Artifact, settings: Settings) -> Executable:
        """Make a stored build ready to run. This must be quick, and need neither the model nor the compiler."""

    def fingerprint(self) -> object:
        """Whatever `build` depends on besides its arguments and palmtop's source, such as a library's version.

        Its `repr` is part of the cache key, so a change in it compiles the model again.
        """
        return None

    def build_from_file(self, model: ModelSource, settings: Settings) -> Build | None:
        """Build a model that is already in a third-party engine's own format, without converting it to a graph.

        The build's manifest must have a `signature` too. For any other model this returns None, and `build` is used.
        """
        return None

    def check_options(self, settings: Settings) -> None:
        """Raise `SettingsError` for an `--option` or `--accelerator` that the backend could not take on any machine."""
        if settings.options or settings.accelerator is not None:
            flag = "--option" if settings.options else "--accelerator"
            raise SettingsError(f"The {self.name} backend takes no {flag}. Leave it out.")

    # Running on another device, and exporting. The registry entry of a backend with these sets `has_native_runtime`.

    def native_capabilities(self, device: Description) -> Capabilities:
        """What the backend's native runtime can do on a phone or board. Raises as `capabilities` does."""
        raise self._no_native_runtime()

    def build_native(self, graph: Graph, settings: Settings, platform: Platform) -> NativeBuild:
        """Compile an optimised graph into the parts that a C library for `platform` is linked from."""
        raise self._no_native_runtime()

    def list_accelerators(self, run: RunOnDevice, model: str | None) -> list[Accelerator]:
        """The accelerators that can be discovered only by running a model on the device, with the ops each takes.

        The ops asked about are those of `model`, or with no model all that the backend uses.
        """
        return []

    # What `auto`, `profile` and `inspect` ask

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        """For each matrix product, its rough mean seconds over `runs` in fp32 and in each other precision it allows.

        `auto` picks one of these for each product and sets it on the node, where `build` must obey it.
        """
        raise UnsupportedError(f"The {self.name} backend cannot estimate what each layer costs.")

    def probe_plan(self, settings: Settings, processor: Processor) -> ProbePlan:
        """How to measure the peak arithmetic and bandwidth of the hardware that the backend runs on."""
        raise UnsupportedError(f"The {self.name} backend cannot run a bare loop, so its limits are not known.")

    def explain(self, graph: Graph, settings: Settings, sizes: Sizes, caches: Caches) -> Explanation:
        """How an optimised graph would use memory and the caches, given a fixed precision and every symbol's value."""
        raise UnsupportedError(f"The {self.name} backend plans only as it compiles. Use profile --mode memory.")

    def _no_native_runtime(self) -> UnsupportedError:
        return UnsupportedError(
            f"The {self.name} backend cannot be linked for a device. Use one of: {', '.join(NATIVE_BACKENDS)}."
        )


def find_backend(name: str) -> Backend:
    """Import the backend that the registry lists under this name."""
    backend_class: type[Backend] = pkgutil.resolve_name(BACKENDS[name].location)
    return backend_class(name)


def check_options(settings: Settings) -> None:
    """Have the backend check any `--option` or `--accelerator`. It is not imported if there is none."""
    if settings.accelerator is None and not settings.options:
        return
    if settings.backend == "auto":
        flag = "--option" if settings.options else "--accelerator"
        raise SettingsError(f"{flag} belongs to one backend. Name it with -b, in place of auto.")
    find_backend(settings.backend).check_options(settings)


def require_precision(settings: Settings, supported: Sequence[str]) -> None:
    """Raise `UnsupportedError` unless the settings ask for one of these precisions."""
    if settings.precision not in supported:
        raise UnsupportedError(
            f"The {settings.backend} backend cannot run {settings.precision}. Use one of: {', '.join(supported)}."
        )
