"""What a backend is: a package with the functions of `Backend`, or with an object `BACKEND` that has them.

It is listed in `registry`, and imported when it is asked for. The other protocols are what it may add.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast, runtime_checkable

from palmtop.backends.registry import BACKENDS
from palmtop.errors import SettingsError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.limits import Probing
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array, Graph, Node, Sizes
    from palmtop.hardware import Processor
    from palmtop.importers import ModelSource


class Capabilities(NamedTuple):
    """What a backend can do on one device."""

    devices: tuple[str, ...]  # that it would run on, the default first
    precisions: tuple[str, ...]  # `auto` among them if it has `estimate`
    uses_threads: bool = True
    software: bool = False  # it only emulates an accelerator, so nothing picks it unasked


class Span(NamedTuple):
    """One step of one run, in seconds from the run's start. `layer` is a name in the layer table, if there is one."""

    layer: str
    kind: str
    start: float
    seconds: float


class Executable(Protocol):
    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        """Inputs are dense and checked, and `sizes` follow `Signature.limits`. Any thread may call it."""

    def close(self) -> None: ...


@runtime_checkable
class Traceable(Protocol):
    """An executable that can time its own steps."""

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        """Make one run with timers on. Raises `UnsupportedError` if this device has none."""


class Backend(Protocol):
    def offer(self) -> Capabilities:
        """For this machine. Raises `UnsupportedError` with the reason and the remedy if it cannot run here."""

    def refusals(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        """The nodes of an optimised graph that it cannot take, even decomposed, each with the reason."""

    def fingerprint(self) -> object:
        """All that `build` depends on besides its arguments. Its `repr` goes into the cache's key."""

    def build(self, graph: Graph, settings: Settings) -> Build:
        """The slow half, which is cached. Its manifest has `details`: what will really run, for reports.

        An executable with `details` of its own adds to them. For the section that describes it, see `layer_table`.
        """

    def load(self, artifact: Artifact, settings: Settings) -> Executable:
        """The quick half, which needs neither the model nor the compiler."""


@runtime_checkable
class Estimable(Protocol):
    """A backend for which `auto` can choose. One that has a `WHY_NO_AUTO` instead stays in fp32, for that reason."""

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        """The precisions that each product could run in, fp32 among them, with its rough mean seconds over the runs.

        When the settings say `auto`, `build` gives each product the one of these that it carries.
        """


@runtime_checkable
class Probeable(Protocol):
    def probing(self, settings: Settings, processor: Processor) -> Probing:
        """How to measure the most that the hardware under it can do."""


@runtime_checkable
class Configurable(Protocol):
    """A backend that takes an accelerator or options. Any other refuses them."""

    def check(self, settings: Settings) -> None:
        """Raises `SettingsError` for impossible ones, quickly and on any machine."""


@runtime_checkable
class Adoptive(Protocol):
    """Another engine, which runs files of its own format as they are."""

    def adopt(self, model: ModelSource, settings: Settings) -> Build | None:
        """A build whose manifest has a `signature` too. None for any other model."""


def find_backend(name: str) -> Backend:
    package = pkgutil.resolve_name(BACKENDS[name].location)
    return cast(Backend, getattr(package, "BACKEND", package))


def is_other_engine(name: str) -> bool:
    return name != "auto" and isinstance(find_backend(name), Adoptive)


def check_options(settings: Settings) -> None:
    if settings.accelerator is None and not settings.options:
        return
    flag = "--option" if settings.options else "--accelerator"
    if settings.backend == "auto":
        raise SettingsError(f"{flag} belongs to one backend. Name it with -b, in place of auto.")
    if not isinstance(backend := find_backend(settings.backend), Configurable):
        raise SettingsError(f"The {settings.backend} backend takes no {flag}. Leave it out.")
    backend.check(settings)


def require_precision(settings: Settings, offered: Sequence[str]) -> None:
    if settings.precision not in offered:
        raise UnsupportedError(
            f"The {settings.backend} backend cannot run {settings.precision}. Use one of: {', '.join(offered)}."
        )


def refuse_unsupported(backend: str, graph: Graph, refusal: Callable[[Node], str | None]) -> None:
    """Names every kind of node that the backend cannot take, in one error."""
    from palmtop.passes.legalize import describe_unsupported

    if lines := describe_unsupported({node: reason for node in graph.nodes if (reason := refusal(node))}):
        raise UnsupportedError("\n  ".join([f"The {backend} backend cannot run this model:", *lines]))
