"""The base class of the backends that run in a browser."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Backend, Capabilities, find_backend
from palmtop.backends.cache import Artifact, Build, Section
from palmtop.backends.web.browser.executable import PageExecutable, RuntimeInfo, query_runtime
from palmtop.backends.web.browser.files import PLAN
from palmtop.backends.web.browser.shared import shared_page
from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.explanation import Explanation
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node, Sizes
    from palmtop.hardware import Caches


class BrowserBackend(Backend):
    """The browser may be this machine's or a phone's, so methods that depend on it take its `RuntimeInfo`."""

    def capabilities(self) -> Capabilities:
        with shared_page() as page:
            return self.capabilities_in(query_runtime(page, self.name))

    def load(self, artifact: Artifact, settings: Settings) -> PageExecutable:
        return PageExecutable(shared_page(), artifact, self.name, self.runtime_options(settings))

    def explain(self, graph: Graph, settings: Settings, sizes: Sizes, caches: Caches) -> Explanation:
        """The layer table of a real build, which generates the kernels but packs no weights. It has no `OpPlan`s."""
        from palmtop.backends.explanation import Explanation
        from palmtop.backends.layer_table import SECTION, LayerTable
        from palmtop.machines.memory import MB

        sections = self.build(graph, settings).sections
        if SECTION not in sections:
            size_mb = sum(section.size for section in sections.values()) / MB
            raise UnsupportedError(
                f"The {self.name} backend's weights take {size_mb:.1f} MB, and the browser lays out the rest itself. "
                "Use profile --mode memory."
            )
        return Explanation(LayerTable.from_section(sections[SECTION].read()).at(sizes, settings.threads), steps=[])

    @abstractmethod
    def runtime_options(self, settings: Settings) -> dict[str, Any]:
        """The options to pass to the browser runtime's `create`. In an export they are the defaults."""

    @abstractmethod
    def capabilities_in(self, info: RuntimeInfo) -> Capabilities:
        """What the backend can do in one browser."""

    def unsupported_ops_in(self, graph: Graph, settings: Settings, info: RuntimeInfo) -> dict[Node, str]:
        """The nodes that one browser cannot run. `unsupported_ops` gives those that no browser could."""
        return self.unsupported_ops(graph, settings)

    def describe_support(self, info: RuntimeInfo) -> dict[str, str]:
        """Facts about one browser's support, for `devices` and `inspect` to print."""
        return {}


def find_browser_backend(name: str) -> BrowserBackend:
    backend = find_backend(name)
    assert isinstance(backend, BrowserBackend), name
    return backend


def browser_build(plan: object, details: Mapping[str, str], sections: Mapping[str, Section]) -> Build:
    """A build for a page. Every section but the layer table is a file, which the browser runtime fetches by name."""
    return Build({"details": dict(details)}, {PLAN: Section.of_json(plan), **sections})
