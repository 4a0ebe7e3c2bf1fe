"""The view of an `Inspection`: a model's ops, its memory and cache plans, and the backends that support it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from palmtop.backends.explanation import OpPlan
from palmtop.records.inspection import BackendSupport, InspectedOp, InspectedPlan, InspectedTensor, Inspection
from palmtop.reports.devices import backend_sections, caches
from palmtop.reports.document import (
    BarCell,
    Block,
    Column,
    Document,
    FieldList,
    Paragraph,
    Section,
    Span,
    StyledText,
    Table,
    Tone,
    plain,
)
from palmtop.reports.phrases import ran_on
from palmtop.reports.profile.memory import tensors
from palmtop.units import count, percent, rate, shape, size

RECORD = Inspection


def document(found: Inspection) -> Document:
    parameters = Span(rate(found.parameters, ""), "figure")
    operations = Span(rate(found.operations, ""), "figure")
    verdicts = FieldList([(support.backend, _verdict(support)) for support in found.support])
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
            Section("Ops", [_kinds(found)], half_width=True),
            Section(f"Memory plan ({setting})", _memory(found.plan) if found.plan else unplanned, half_width=True),
            Section("Cache plan", _cache(found.plan) if found.plan and found.plan.steps else []),
            Section("Browser", [FieldList(list(found.browser.items()))]),
            Section(f"Backends {plain(ran_on(found.machine))}", [verdicts]),
            *backend_sections(found.support),
        ],
    )


def rows(found: Inspection) -> Iterator[dict[str, object]]:
    for op in found.ops:
        yield op.model_dump() | {"shape": shape(op.shape)}


def _ports(found: Inspection) -> Table:
    def row(role: str, port: InspectedTensor) -> list[StyledText]:
        declared = "" if port.declared_shape == port.shape else f"[{', '.join(map(str, port.declared_shape))}]"
        default = Span("" if port.default is None else f" (by default {port.default})", "faint")
        return [[Span(f"{role} ", "faint"), port.name, default], port.dtype, shape(port.shape), declared]

    columns = [Column("Name"), Column("Type"), Column("Shape"), Column("Declared", minor=True)]
    inputs = [row("in ", port) for port in found.inputs]
    outputs = [row("out", port) for port in found.outputs]
    return Table(columns, inputs + outputs)


def _kinds(found: Inspection) -> Table:
    kinds = defaultdict[str, list[InspectedOp]](list)
    for op in found.ops:
        kinds[op.kind].append(op)
    totals = [(sum(op.operations for op in ops), sum(op.bytes for op in ops), kind) for kind, ops in kinds.items()]
    lines: list[Sequence[StyledText | BarCell]] = []
    for operations, moved, kind in sorted(totals, reverse=True):
        share = operations / (found.operations or 1)
        lines.append([kind, f"{len(kinds[kind]):,}", rate(operations, ""), BarCell(share, percent(share)), size(moved)])
    titles = ("Count", "Operations", "Share", "Bytes")
    return Table([Column("Kind"), *(Column(title, numeric=True, minor=title == "Share") for title in titles)], lines)


def _memory(plan: InspectedPlan) -> list[Block]:
    parts = FieldList([("Weights", size(plan.weight_bytes)), ("Arena", size(plan.arena_bytes))])
    return [parts, tensors(plan.largest_tensors, visible_rows=5)]


def _cache(plan: InspectedPlan) -> list[Block]:
    """Tabulate the steps' tiles. Steps with the same plan share a row, and the rows that move most bytes come first."""
    alike = defaultdict[tuple[str, ...], list[OpPlan]](list)
    for step in plan.steps:
        tile = ", ".join(f"{name.replace('_', ' ')} {extent}" for name, extent in step.tile.items())
        working_set = size(sum(access.working_set for access in step.operands.values()))
        streams = ", ".join(role for role, access in step.operands.items() if access.streams)
        alike[tile, step.kernel, f"{step.tasks:,}", working_set, streams].append(step)

    def total_bytes(steps: list[OpPlan]) -> int:
        return sum(access.size for step in steps for access in step.operands.values())

    groups = sorted(alike.items(), key=lambda group: -total_bytes(group[1]))
    columns = [Column("Step"), Column("Tile"), Column("Kernel", minor=True), Column("Tasks", numeric=True, minor=True)]
    columns += [Column("A task's bytes", numeric=True, minor=True), Column("Streams past L2", minor=True)]
    lines: list[list[StyledText]] = [
        [[first.name or first.op, Span(f" and {len(others)} alike" if others else "", "faint")], *cells]
        for cells, (first, *others) in groups
    ]
    return [
        Paragraph(f"For {caches(plan.caches)}, with this machine's instructions"),
        Table(columns, lines, visible_rows=6),
    ]


def _verdict(support: BackendSupport) -> StyledText:
    if support.supported:
        tone: Tone = "good" if support.supported == "fully" else "bad"
        verdict = f"{support.supported} supported"
        if support.supported == "partly":
            verdict += ", so it cannot run this model"
        return [Span(verdict, tone), *(f"\n{line}" for line in [support.obstacle, *(support.refusals or ())] if line)]
    if support.refusals:
        return [Span("does not support", "bad"), *(f"\n{line}" for line in support.refusals)]
    if support.refusals is None:
        return Span(support.obstacle or "", "faint")
    return [Span("supports every op", "good"), Span(f", but:\n{support.obstacle}" if support.obstacle else "", "faint")]
