"""A machine, what can run on it, and the phones attached to it."""

from collections.abc import Iterator, Sequence

from palmtop.backends.accelerators import Accelerator
from palmtop.records.devices import Availability, CacheSizes, CoreCluster, Devices
from palmtop.reports.document import Block, Column, Document, Facts, Paragraph, Section, Span, Table, Words
from palmtop.reports.profile import facts
from palmtop.units import count, number, size

RECORD = Devices

_DETAILS = {"api_level": "API level", "abi": "ABI", "vulkan": "Vulkan", "opengl_es": "OpenGL ES"}


def document(found: Devices) -> Document:
    machine, name = found.machine, facts.device_name(found.machine)
    usable = sum(offer.obstacle is None for offer in found.backends)
    phones = "" if not found.phones else f", and has {count(len(found.phones), 'phone')} attached"
    lines: list[tuple[str, Words]] = [
        ("System", f"{machine.system}, {machine.architecture}"),
        ("Cores", "\n".join(map(_cores, found.clusters))),
        ("Threads", f"{found.default_threads} by default, of {count(machine.usable_cpus, 'usable CPU')}"),
        ("Features", " ".join(found.features)),
        ("Memory", size(found.memory_bytes)),
        *((label, machine.details.get(fact, "")) for fact, label in _DETAILS.items()),
        ("Sensors", ", ".join(found.sensors) or "none"),
        ("No energy", Span(found.why_no_energy or "", "faint")),
    ]
    return Document(
        title=name,
        answer=[
            Span(name[:1].upper() + name[1:], "strong"),
            f" ({machine.processor}) runs {count(usable, 'backend')}{phones}",
        ],
        sections=[
            Section("", [Facts(lines)]),
            Section("Browser", [Facts(list(found.browser.items()))]),
            Section("Backends", [Facts([(offer.backend, _offer(offer)) for offer in found.backends])]),
            *(Section(f"Devices of {x.backend}", [accelerators(x.accelerators)]) for x in found.backends),
            *(Section(f"{x.backend} in this browser", [Facts(list(x.facts.items()))]) for x in found.backends),
            Section("Phones", _phones(found)),
        ],
    )


def rows(found: Devices) -> Iterator[dict[str, object]]:
    for offer in found.backends:
        listed = {"runs_on": ", ".join(offer.devices), "precisions": " ".join(offer.precisions)}
        yield {"device": found.machine.device, "backend": offer.backend, **listed, "obstacle": offer.obstacle}
    for phone in found.phones or ():
        yield {"device": phone.device, "runs_on": phone.model, "obstacle": phone.obstacle}


def accelerators(found: Sequence[Accelerator]) -> Table:
    columns = Column("Name"), Column("Type"), Column("Version", minor=True), Column("Feature level", True, minor=True)
    lines: list[list[Words]] = [
        [x.name, x.type, x.version, str(x.feature_level), ", ".join(x.lacks) or Span("nothing", "good")] for x in found
    ]
    return Table([*columns, Column("Refuses")], lines)


def caches(sizes: CacheSizes) -> str:
    levels = {"L1": sizes.l1, "L2": sizes.l2, "L3": sizes.l3}
    return ", ".join(f"{level} {size(capacity)}" for level, capacity in levels.items() if capacity)


def _cores(cores: CoreCluster) -> str:
    clock = f" at {number(cores.max_mhz / 1000)} GHz" if cores.max_mhz else ""
    return f"{len(cores.cpus)} x {cores.name}{clock} ({cores.tier}): {caches(cores.caches)}"


def _offer(offer: Availability) -> Words:
    if offer.obstacle:
        return Span(offer.obstacle, "faint")
    emulated = Span(" (emulated)" if offer.software else "", "warning")
    return [Span("; ".join(offer.devices), "good"), emulated, f": {', '.join(offer.precisions)}"]


def _phones(found: Devices) -> list[Block]:
    if found.why_no_phones:
        return [Paragraph(Span(found.why_no_phones, "warning"))]
    if found.phones == []:
        return [Paragraph(Span("None. A phone needs USB debugging, and this machine needs adb.", "faint"))]
    states = ((x, Span(x.obstacle, "warning") if x.obstacle else Span("ready", "good")) for x in found.phones or ())
    return [Facts([(phone.device, [phone.model and f"{phone.model}: ", state]) for phone, state in states])]
