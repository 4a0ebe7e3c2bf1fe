"""The view of `Devices`: a machine, the backends that can run on it, and the phones attached to it."""

from collections.abc import Iterator, Sequence

from palmtop.backends.accelerators import Accelerator
from palmtop.records.devices import Availability, CacheSizes, CoreCluster, Devices
from palmtop.records.inspection import BackendSupport
from palmtop.reports import phrases
from palmtop.reports.document import Block, Column, Document, FieldList, Paragraph, Section, Span, StyledText, Table
from palmtop.units import count, number, size

RECORD = Devices

_DETAILS = {"api_level": "API level", "abi": "ABI", "vulkan": "Vulkan", "opengl_es": "OpenGL ES"}


def document(found: Devices) -> Document:
    machine = found.machine
    name = phrases.device_name(machine)
    usable = sum(availability.obstacle is None for availability in found.backends)
    phones = "" if not found.phones else f", and has {count(len(found.phones), 'phone')} attached"
    lines: list[tuple[str, StyledText]] = [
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
            Section("", [FieldList(lines)]),
            Section("Browser", [FieldList(list(found.browser.items()))]),
            Section(
                "Backends",
                [FieldList([(availability.backend, _availability(availability)) for availability in found.backends])],
            ),
            *backend_sections(found.backends),
            Section("Phones", _phones(found)),
        ],
    )


def rows(found: Devices) -> Iterator[dict[str, object]]:
    for availability in found.backends:
        listed = {"runs_on": ", ".join(availability.devices), "precisions": " ".join(availability.precisions)}
        yield {
            "device": found.machine.device,
            "backend": availability.backend,
            **listed,
            "obstacle": availability.obstacle,
        }
    for phone in found.phones or ():
        yield {"device": phone.device, "runs_on": phone.model, "obstacle": phone.obstacle}


def backend_sections(backends: Sequence[Availability | BackendSupport]) -> Iterator[Section]:
    """Yield a section for each backend's accelerators, and then one for what a browser reports about each."""
    for entry in backends:
        yield Section(f"Devices of {entry.backend}", [_accelerators(entry.accelerators)])
    for entry in backends:
        yield Section(f"{entry.backend} in this browser", [FieldList(list(entry.facts.items()))])


def _accelerators(found: Sequence[Accelerator]) -> Table:
    columns = [
        Column("Name"),
        Column("Type"),
        Column("Version", minor=True),
        Column("Feature level", numeric=True, minor=True),
        Column("Unsupported"),
    ]
    lines: list[list[StyledText]] = []
    for accelerator in found:
        unsupported = ", ".join(accelerator.lacks) or Span("nothing", "good")
        lines.append(
            [accelerator.name, accelerator.type, accelerator.version, str(accelerator.feature_level), unsupported]
        )
    return Table(columns, lines)


def caches(sizes: CacheSizes) -> str:
    levels = {"L1": sizes.l1, "L2": sizes.l2, "L3": sizes.l3}
    return ", ".join(f"{level} {size(capacity)}" for level, capacity in levels.items() if capacity)


def _cores(cores: CoreCluster) -> str:
    clock = f" at {number(cores.max_mhz / 1000)} GHz" if cores.max_mhz else ""
    return f"{len(cores.cpus)} x {cores.name}{clock} ({cores.tier}): {caches(cores.caches)}"


def _availability(availability: Availability) -> StyledText:
    if availability.obstacle:
        return Span(availability.obstacle, "faint")
    emulated = Span(" (emulated)" if availability.software else "", "warning")
    return [Span("; ".join(availability.devices), "good"), emulated, f": {', '.join(availability.precisions)}"]


def _phones(found: Devices) -> list[Block]:
    if found.why_no_phones:
        return [Paragraph(Span(found.why_no_phones, "warning"))]
    if found.phones == []:
        return [Paragraph(Span("None. A phone needs USB debugging, and this machine needs adb.", "faint"))]
    lines: list[tuple[str, StyledText]] = []
    for phone in found.phones or ():
        state = Span(phone.obstacle, "warning") if phone.obstacle else Span("ready", "good")
        lines.append((phone.device, [f"{phone.model}: " if phone.model else "", state]))
    return [FieldList(lines)]
