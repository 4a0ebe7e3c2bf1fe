"""What the browser's backends share. Each builds plain data, and has an engine in `js/` that runs it in a page.

`runtime/model.js` says what an engine is. No build needs a browser, so the same one is run, measured and exported.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from palmtop.backends.backend import Backend, Capabilities, find_backend
from palmtop.backends.cache import Artifact, Build, Section
from palmtop.backends.web.browser.executable import PageExecutable, engine_capabilities
from palmtop.backends.web.browser.files import PLAN, describe_model
from palmtop.backends.web.browser.shared import shared_page

if TYPE_CHECKING:
    from palmtop.backends.limits import Limits, Probing
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array, Graph
    from palmtop.machines.page import Page

__all__ = [
    "BrowserBackend",
    "InBrowser",
    "find_browser_backend",
    "package",
    "shared_page",
]


class BrowserBackend(Backend, Protocol):
    """It may also have `refusals_in(graph, settings, capabilities)`, and `describe(capabilities)` to print."""

    def options(self, settings: Settings) -> dict[str, Any]:
        """For the engine's `create`. In an export they are defaults."""

    def offer_in(self, capabilities: Any) -> Capabilities:
        """In the browser of which the engine's `capabilities()` said this."""


def find_browser_backend(name: str) -> BrowserBackend:
    return cast(BrowserBackend, find_backend(name))


def package(graph: Graph, plan: object, details: Mapping[str, str], sections: Mapping[str, Section]) -> Build:
    """Every section but the layer table is a file that the engine may fetch by that name."""
    return Build({"details": dict(details), "model": describe_model(graph)}, {PLAN: Section.of_json(plan), **sections})


@dataclass(frozen=True)
class InBrowser:
    """The functions of a backend that need a browser, for this machine's."""

    module: str

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    def offer(self) -> Capabilities:
        with shared_page() as page:
            return find_browser_backend(self.name).offer_in(engine_capabilities(page, self.name))

    def load(self, artifact: Artifact, settings: Settings) -> PageExecutable:
        return PageExecutable(shared_page(), artifact, self.name, find_browser_backend(self.name).options(settings))


def limits_in(tab: AbstractContextManager[Page], probing: Probing) -> Limits:
    """By the page's clock: a call from Python takes about as long as a probe."""
    from palmtop.backends import limits
    from palmtop.backends.compilation import build_graph

    def clock(amounts: Array, tries: int) -> tuple[Array, float]:
        (done,), seconds = probe.fastest([amounts], tries)
        return done, seconds

    settings = probing.settings
    artifact = build_graph(limits.probe_graph(limits.works_for(probing)), settings)
    options = find_browser_backend(settings.backend).options(settings)
    with closing(PageExecutable(tab, artifact, settings.backend, options)) as probe:
        return limits.measure_limits(probing, limits.in_turn(clock))
