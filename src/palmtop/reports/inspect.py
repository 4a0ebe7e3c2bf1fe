"""What a model is made of, and what it would need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from palmtop.backends.explanation import OpPlan
from palmtop.records.inspection import BackendSupport, InspectedOp, InspectedPlan, InspectedTensor, Inspection
from palmtop.reports.devices import accelerators, caches
from palmtop.reports.document import (
    Block,
    Column,
    Document,
    Facts,
    Paragraph,
    Section,
    Share,
    Span,
    Table,
    Tone,
    Words,
    plain,
)
from palmtop.reports.profile.facts import place
from palmtop.reports.profile.memory import tensors
from palmtop.units import count, percent, rate, shape, size

RECORD = Inspection


def document(found: Inspection) -> Document:
    parameters, operations = (Span(rate(amount, ""), "figure") for amount in (found.parameters, found.operations))
    setting = f"{found.backend}, {found.precision}, {count(found.threads, 'thread')}"
    unplanned: list[Block] = [Paragraph(Span(found.why_no_plan or "", "warning"))]
    return Document(
        title=found.model_name,
        answer=[
            *(Span(found.model_name, "strong"), " has ", parameters, " parameters, and a run does ", operations),
            f" operations and moves {size(found.bytes)}",
        ],
        sections=[
            Section("Inputs and outputs", [_ports(found)]),
            Section("Ops", [_kinds(found)], half=True),
            Section(f"Memory plan ({setting})", _memory(found.plan) if found.plan else unplanned, half=True),
            Section("Cache plan", _cache(found.plan) if found.plan and found.plan.steps else []),
            Section("Browser", [Facts(list(found.browser.items()))]),
            Section(
                f"Backends {plain(place(found.machine))}", [Facts([(x.backend, _verdict(x)) for x in found.support])]
            ),
            *(Section(f"Devices of {x.backend}", [accelerators(x.accelerators)]) for x in found.support),
            *(Section(f"{x.backend} in this browser", [Facts(list(x.facts.items()))]) for x in found.support),
        ],
    )


def rows(found: Inspection) -> Iterator[dict[str, object]]:
    for op in found.ops:
        yield op.model_dump() | {"shape": shape(op.shape)}


def _ports(found: Inspection) -> Table:
    def row(role: str, port: InspectedTensor) -> list[Words]:
        declared = "" if port.declared_shape == port.shape else f"[{', '.join(map(str, port.declared_shape))}]"
        default = Span("" if port.default is None else f" (by default {port.default})", "faint")
        return [[Span(f"{role} ", "faint"), port.name, default], port.dtype, shape(port.shape), declared]

    columns = [Column("Name"), Column("Type"), Column("Shape"), Column("Declared", minor=True)]
    return Table(columns, [*(row("in ", x) for x in found.inputs), *(row("out", x) for x in found.outputs)])


def _kinds(found: Inspection) -> Table:
    kinds = defaultdict[str, list[InspectedOp]](list)
    for op in found.ops:
        kinds[op.kind].append(op)
    totals = [(sum(x.operations for x in ops), sum(x.bytes for x in ops), kind) for kind, ops in kinds.items()]
    lines: list[Sequence[Words | Share]] = []
    for operations, moved, kind in sorted(totals, reverse=True):
        share = operations / (found.operations or 1)
        lines.append([kind, f"{len(kinds[kind]):,}", rate(operations, ""), Share(share, percent(share)), size(moved)])
    titles = ("Count", "Operations", "Share", "Bytes")
    return Table([Column("Kind"), *(Column(title, True, minor=title == "Share") for title in titles)], lines)


def _memory(plan: InspectedPlan) -> list[Block]:
    parts = Facts([("Weights", size(plan.weight_bytes)), ("Arena", size(plan.arena_bytes))])
    return [parts, tensors(plan.largest_tensors, first=5)]


def _cache(plan: InspectedPlan) -> list[Block]:
    """Steps that are planned alike share a row, and those that go through most bytes come first."""
    alike = defaultdict[tuple[str, ...], list[OpPlan]](list)
    for step in plan.steps:
        tile = ", ".join(f"{name.replace('_', ' ')} {extent}" for name, extent in step.tile.items())
        working_set = size(sum(access.working_set for access in step.operands.values()))
        streams = ", ".join(role for role, access in step.operands.items() if access.streams)
        alike[tile, step.kernel, f"{step.tasks:,}", working_set, streams].append(step)
    groups = sorted(alike.items(), key=lambda group: -sum(x.size for step in group[1] for x in step.operands.values()))
    columns = [Column("Step"), Column("Tile"), Column("Kernel", minor=True), Column("Tasks", True, minor=True)]
    columns += [Column("A task's bytes", True, minor=True), Column("Streams past L2", minor=True)]
    lines: list[list[Words]] = [
        [[first.name or first.op, Span(f" and {len(others)} alike" if others else "", "faint")], *cells]
        for cells, (first, *others) in groups
    ]
    return [Paragraph(f"For {caches(plan.caches)}, with this machine's instructions"), Table(columns, lines, first=6)]


def _verdict(support: BackendSupport) -> Words:
    if support.supported:
        tone: Tone = "good" if support.supported == "fully" else "bad"
        verdict = f"{support.supported} supported{', so it cannot run this model' * (support.supported == 'partly')}"
        return [Span(verdict, tone), *(f"\n{line}" for line in [support.obstacle, *(support.refusals or ())] if line)]
    if support.refusals:
        return [Span("cannot take", "bad"), *(f"\n{line}" for line in support.refusals)]
    if support.refusals is None:
        return Span(support.obstacle or "", "faint")
    return [Span("takes every op", "good"), Span(f", but:\n{support.obstacle}" if support.obstacle else "", "faint")]
