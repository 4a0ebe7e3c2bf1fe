"""What a backend is: a package with the functions of `Backend`, imported when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact, Build
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array, Graph, Node, Sizes

BUILT = ("cpu",)


class Executable(Protocol):
    def run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        """Inputs are dense and checked, and `sizes` follow `Signature.limits`. Any thread may call it."""

    def close(self) -> None: ...


class Backend(Protocol):
    def fingerprint(self) -> object:
        """All that `build` depends on besides its arguments. Its `repr` goes into the cache's key."""

    def build(self, graph: Graph, settings: Settings) -> Build:
        """The slow half, which is cached. Its manifest has `details`: what will really run, for reports."""

    def load(self, artifact: Artifact, settings: Settings) -> Executable:
        """The quick half, which needs neither the model nor the compiler."""

    def estimate(self, graph: Graph, runs: Sequence[Sizes]) -> dict[Node, dict[str, float]]:
        """The precisions that each product could run in, fp32 among them, with its rough mean seconds over the runs.

        When the settings say `auto`, `build` gives each product the one of these that it carries.
        """


def find_backend(name: str) -> Backend:
    if name not in BUILT:
        raise UnsupportedError(f"This version has no {name} backend. Use one of: {', '.join(BUILT)}.")
    return cast(Backend, import_module(f"palmtop.backends.{name}"))


def refuse_unsupported(backend: str, graph: Graph, refusal: Callable[[Node], str | None]) -> None:
    """Names every kind of node that the backend cannot take, in one error."""
    refused: dict[tuple[str, str], list[str]] = {}
    for node in graph.nodes:
        if reason := refusal(node):
            refused.setdefault((node.op.kind, reason), []).append(repr(node.name))
    if refused:
        lines = [
            f"  {kind} at {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
            for (kind, reason), names in refused.items()
        ]
        raise UnsupportedError("\n".join([f"The {backend} backend cannot run this model:", *lines]))
