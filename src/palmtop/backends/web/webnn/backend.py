"""`-b webnn`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.web.browser.backend import BrowserBackend, browser_build
from palmtop.backends.web.webnn.choices import PRECISIONS, read_options

if TYPE_CHECKING:
    from palmtop.backends.cache import Build
    from palmtop.backends.settings import Settings
    from palmtop.backends.web.browser.executable import RuntimeInfo
    from palmtop.graph import Graph, Node


class WebNnBackend(BrowserBackend):
    why_auto_stays_fp32 = (
        "each WebNN device rounds in its own way. `palmtop tune` tries fp16 and int8 in the browser itself"
    )

    def unsupported_ops(self, graph: Graph, settings: Settings) -> dict[Node, str]:
        from palmtop.backends.web.webnn.support import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(settings.precision)).unsupported

    def unsupported_ops_in(self, graph: Graph, settings: Settings, info: RuntimeInfo) -> dict[Node, str]:
        from palmtop.backends.web.webnn.browser_limits import kernel_table
        from palmtop.passes.legalize import legalize

        return legalize(graph, kernel_table(settings.precision, info["limits"])).unsupported

    def build(self, graph: Graph, settings: Settings) -> Build:
        from palmtop.backends.web.webnn.plan import make_plan

        self.check_options(settings)
        plan, weights = make_plan(graph, settings.precision)
        details = {"products": "int8 weights, expanded to fp32"} if settings.precision == "int8" else {}
        return browser_build(plan, details, {"weights.bin": weights})

    def check_options(self, settings: Settings) -> None:
        read_options(settings)

    def runtime_options(self, settings: Settings) -> dict[str, Any]:
        return read_options(settings)

    def capabilities_in(self, info: RuntimeInfo) -> Capabilities:
        return Capabilities(tuple(info["devices"]), PRECISIONS, uses_threads=False)

    def describe_support(self, info: RuntimeInfo) -> dict[str, str]:
        from palmtop.backends.web.webnn.browser_limits import describe

        return describe(info)
