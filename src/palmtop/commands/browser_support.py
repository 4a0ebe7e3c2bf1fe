"""What a browser has, asked of the browser itself, for `devices` and `inspect`."""

from palmtop.backends import layer_table
from palmtop.backends.registry import BROWSER_BACKENDS
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.graph import Graph
from palmtop.machines.memory import MB
from palmtop.profiling.executors.browser import BrowserExecutor, open_browser
from palmtop.profiling.executors.executor import LOCAL
from palmtop.records.devices import Availability


def survey_browser(device: str | None) -> tuple[dict[str, str], list[Availability]]:
    """If there is none, each backend says why."""
    try:
        with open_browser(device or LOCAL) as executor:
            return browser_facts(executor), [browser_availability(executor, name) for name in executor.backends]
    except PalmtopError as error:
        return {}, [Availability(backend=name, obstacle=str(error)) for name in BROWSER_BACKENDS]


def browser_facts(executor: BrowserExecutor) -> dict[str, str]:
    features, offers = executor.features(), executor.available_backends()
    devices = {name: "; ".join(offers[name].devices) if name in offers else "no" for name in BROWSER_BACKENDS}
    return {
        "Name": executor.machine.details["browser"],
        "SIMD": "128-bit, and relaxed" if features["relaxedSimd"] else "128-bit" if features["simd"] else "no",
        "Threads": "yes, in a cross-origin isolated page" if features["threads"] else "no",
        "WebGL": features["webgl"] or "no",
        "WebGPU": devices["webgpu"],
        "WebNN": devices["webnn"],
    }


def browser_availability(executor: BrowserExecutor, name: str) -> Availability:
    try:
        offer = executor.capabilities(name)
    except PalmtopError as error:
        return Availability(backend=name, obstacle=str(error))
    facts = find_browser_backend(name).describe_support(executor.backend_features(name))
    return Availability(
        backend=name, devices=offer.devices, precisions=offer.precisions, software=offer.software, facts=facts
    )


def planned_in_browser(graph: Graph, settings: Settings) -> layer_table.LayerTable:
    """The kernels are generated for it, but no weight is packed."""
    sections = find_browser_backend(settings.backend).build(graph, settings).sections
    if layer_table.SECTION not in sections:
        files = sum(section.size for section in sections.values()) / MB
        raise UnsupportedError(
            f"The {settings.backend} backend's weights take {files:.1f} MB, and the browser lays out the rest itself. "
            "Use profile --mode memory."
        )
    return layer_table.LayerTable.from_section(sections[layer_table.SECTION].read())
