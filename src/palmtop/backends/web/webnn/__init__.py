"""The browser's Web Neural Network API. The graph is lowered here, and `js/` replays it in the page for each shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from palmtop.backends.backend import Capabilities
from palmtop.backends.web import browser
from palmtop.backends.web.webnn.choices import PRECISIONS, read_options

if TYPE_CHECKING:
    from palmtop.backends.cache import Build
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph, Node

WHY_NO_AUTO = "each WebNN device rounds in its own way. `palmtop tune` tries fp16 and int8 in the browser itself"
"""The reason that `auto` gives for staying in fp32."""

_in_browser = browser.InBrowser(__name__)
offer, load = _in_browser.offer, _in_browser.load
options = read_options


def check(settings: Settings) -> None:
    read_options(settings)


def offer_in(capabilities: dict[str, Any]) -> Capabilities:
    return Capabilities(tuple(capabilities["devices"]), PRECISIONS, uses_threads=False)


def describe(capabilities: dict[str, Any]) -> dict[str, str]:
    from palmtop.backends.web.webnn.support import describe

    return describe(capabilities)


def refusals(graph: Graph, settings: Settings) -> dict[Node, str]:
    """What no browser could take."""
    from palmtop.backends.web.webnn.lowering import Lowering

    return Lowering(graph, settings.precision).refused


def refusals_in(graph: Graph, settings: Settings, capabilities: dict[str, Any]) -> dict[Node, str]:
    from palmtop.backends.web.webnn.lowering import Lowering
    from palmtop.backends.web.webnn.support import beyond_limits

    lowering = Lowering(graph, settings.precision)
    return beyond_limits(lowering, capabilities["limits"]) | lowering.refused


def fingerprint() -> object:
    return None


def build(graph: Graph, settings: Settings) -> Build:
    from palmtop.backends.web.webnn.plan import make_plan

    check(settings)
    plan, weights = make_plan(graph, settings.precision)
    details = {"products": "int8 weights, expanded to fp32"} if settings.precision == "int8" else {}
    return browser.package(graph, plan=plan, details=details, sections={"weights.bin": weights})
