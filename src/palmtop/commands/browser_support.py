"""What a browser has, asked of the browser itself, for `devices` and `inspect`."""

from palmtop.backends import Settings
from palmtop.backends import layer_table as anatomy
from palmtop.backends.settings import BROWSER_BACKENDS
from palmtop.backends.web.browser import find_browser_backend
from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.graph import Graph
from palmtop.machines.memory import MB
from palmtop.profiling.executors import LOCAL
from palmtop.profiling.executors.browser import BrowserStation, open_browser
from palmtop.records.inventory import Availability


def survey_browser(device: str | None) -> tuple[dict[str, str], list[Availability]]:
    """If there is none, each backend says why."""
    try:
        with open_browser(device or LOCAL) as station:
            return browser_facts(station), [browser_availability(station, name) for name in station.backends]
    except PalmtopError as error:
        return {}, [Availability(backend=name, obstacle=str(error)) for name in BROWSER_BACKENDS]


def browser_facts(station: BrowserStation) -> dict[str, str]:
    features, offers = station.features(), station.offers()
    devices = {name: "; ".join(offers[name].devices) if name in offers else "no" for name in BROWSER_BACKENDS}
    return {
        "Name": station.machine.details["browser"],
        "SIMD": "128-bit, and relaxed" if features["relaxedSimd"] else "128-bit" if features["simd"] else "no",
        "Threads": "yes, in a cross-origin isolated page" if features["threads"] else "no",
        "WebGL": features["webgl"] or "no",
        "WebGPU": devices["webgpu"],
        "WebNN": devices["webnn"],
    }


def browser_availability(station: BrowserStation, name: str) -> Availability:
    try:
        offer = station.offer(name)
    except PalmtopError as error:
        return Availability(backend=name, obstacle=str(error))
    describe = getattr(find_browser_backend(name), "describe", None)
    facts = describe(station.capabilities(name)) if describe else {}
    return Availability(
        backend=name, devices=offer.devices, precisions=offer.precisions, software=offer.software, facts=facts
    )


def planned_in_browser(graph: Graph, settings: Settings) -> anatomy.Anatomy:
    """The kernels are generated for it, but no weight is packed."""
    sections = find_browser_backend(settings.backend).build(graph, settings).sections
    if anatomy.SECTION not in sections:
        files = sum(section.size for section in sections.values()) / MB
        raise UnsupportedError(
            f"The {settings.backend} backend's weights take {files:.1f} MB, and the browser lays out the rest itself. "
            "Use profile --mode memory."
        )
    return anatomy.Anatomy.from_section(sections[anatomy.SECTION].read())
