"""What `tune` picked, and what each other setting would cost."""

from collections.abc import Iterator

from palmtop.records.tuning import CandidateResult, Tuning
from palmtop.reports.charts import Axis, Dot, Dots, Mark, Plot, Rule
from palmtop.reports.document import Block, Column, Document, Facts, Note, Notes, Section, Span, Table, Tile, Words
from palmtop.reports.profile import facts
from palmtop.units import count, duration, megabytes, time_unit, with_milli

RECORD = Tuning

IN_SIGHT = 2
"""A limit further than this beyond every setting is not drawn, or it would squeeze them into a corner."""
_BEST = {"latency": "fastest", "memory": "smallest", "energy": "most frugal"}


def document(tuning: Tuning) -> Document:
    pick = tuning.candidates[0] if tuning.settings and tuning.candidates else None
    name = Span(tuning.model_name, "strong")
    place = facts.place(tuning.measured_on, tuning.settings.platform if tuning.settings else "generic")
    answer: Words = [Span("No setting", "bad"), " of ", name, " meets the constraints ", place]
    if pick:
        best, flags = _BEST[tuning.goal], facts.flags(pick.flags)
        answer = [name, f" is {best} with ", flags, ", taking ", Span(duration(pick.latency_ms), "figure"), " ", place]
    deadline = "" if tuning.deadline_ms is None else f", a deadline of {duration(tuning.deadline_ms)}"
    inputs = "generated inputs" if tuning.inputs == "generated" else tuning.inputs
    constraints = f"the accuracy gate on {inputs}, a budget of {tuning.budget_mb} MB{deadline}"
    lines = [("Within", constraints), ("Agreement", facts.agreement(pick.agreement) if pick else "")]
    objections = [
        Note([facts.flags(x.flags), ": ", "; ".join(x.objections)], tone="warning")
        for x in tuning.candidates
        if x.objections
    ]
    return Document(
        title=tuning.model_name,
        answer=answer,
        context=f"{count(len(tuning.candidates), 'setting')} · {facts.moment(tuning.created_at)}",
        tiles=_tiles(pick, tuning) if pick else (),
        sections=[
            Section("", [Notes([*facts.interruption(tuning.interrupted), *map(Note, tuning.notes)])]),
            Section("The trade-off", [*_chart(tuning, pick), _table(tuning, pick), Facts(lines)]),
            Section("Ruled out", [Notes(objections)]),
        ],
    )


def rows(tuning: Tuning) -> Iterator[dict[str, object]]:
    for rank, candidate in enumerate(tuning.candidates):
        yield {
            "picked": tuning.settings is not None and rank == 0,
            **candidate.model_dump(exclude={"agreement", "objections"}),
            "objections": "; ".join(candidate.objections),
            **facts.agreement_columns(candidate.agreement),
        }


def _tiles(pick: CandidateResult, tuning: Tuning) -> list[Tile]:
    tiles = [
        Tile("Latency", duration(pick.latency_ms), f"p95 {duration(pick.p95_latency_ms)}"),
        Tile("Peak memory", megabytes(pick.peak_memory_mb), f"budget {tuning.budget_mb} MB"),
    ]
    if pick.joules_per_inference is not None:
        tiles.append(Tile("Energy", with_milli(pick.joules_per_inference, "J"), "an inference, above idle"))
    if pick.agreement:
        tiles.append(Tile("Agreement", f"{pick.agreement.mean:.4f}", f"worst {pick.agreement.worst:.4f}"))
    return tiles


def _table(tuning: Tuning, pick: CandidateResult | None) -> Table:
    has_energy = any(candidate.joules_per_inference is not None for candidate in tuning.candidates)
    columns = [
        Column("#", True),
        Column("Setting"),
        Column("Latency", True),
        Column("Memory", True),
    ]
    columns += [Column("Energy", True, minor=tuning.goal != "energy")] * has_energy
    columns += [facts.AGREEMENT, Column("p95", True, minor=True), Column("Verdict", minor=True)]
    columns += [Column("Turns", True, minor=True)]
    lines: list[list[Words]] = [
        [
            Span(str(rank), "bad" if x.objections else "plain"),
            facts.flags(x.flags),
            duration(x.latency_ms),
            megabytes(x.peak_memory_mb),
            *[with_milli(x.joules_per_inference, "J")] * has_energy,
            facts.agreement_cell(x.agreement, x.precision == "fp32"),
            duration(x.p95_latency_ms, x.latency_ms),
            Span("picked", "good") if x is pick else Span("ruled out", "bad") if x.objections else "fits",
            str(x.turns or ""),
        ]
        for rank, x in enumerate(tuning.candidates, 1)
    ]
    return Table(columns, lines, marked=0 if pick else None)


def _chart(tuning: Tuning, pick: CandidateResult | None) -> list[Block]:
    """Latency against what else is wanted: energy if that is the goal, and otherwise memory."""
    by_energy = tuning.goal == "energy"
    costs = [(x, x.latency_ms, x.joules_per_inference if by_energy else x.peak_memory_mb) for x in tuning.candidates]
    measured = [(candidate, ms, cost) for candidate, ms, cost in costs if ms is not None and cost is not None]
    if not measured:
        return []
    unit, scale = time_unit(max(ms for _, ms, _ in measured))
    picked: list[Dot] = []
    fitting: list[Dot] = []
    refused: list[Dot] = []
    for candidate, ms, cost in measured:
        group = picked if candidate is pick else refused if candidate.objections else fitting
        group.append(
            Dot(
                ms * scale,
                cost,
                f"{candidate.flags}: {duration(ms)}",
                label=str(tuning.candidates.index(candidate) + 1),
                radius=8 if candidate is pick else 5.5,
            )
        )
    dots, rules = [*picked, *fitting, *refused], []
    if not by_energy and tuning.budget_mb < IN_SIGHT * max(dot.y for dot in dots):
        rules.append(Rule("y", tuning.budget_mb, f"budget {tuning.budget_mb} MB", "red"))
    if tuning.deadline_ms is not None and tuning.deadline_ms * scale < IN_SIGHT * max(dot.x for dot in dots):
        rules.append(Rule("x", tuning.deadline_ms * scale, f"deadline {duration(tuning.deadline_ms)}", "amber"))
    x = Axis.linear(
        f"latency, {unit}", [0, *(1.05 * dot.x for dot in dots), *(r.value for r in rules if r.axis == "x")]
    )
    y = Axis.linear(
        "J an inference" if by_energy else "peak memory, MB",
        [0, *(1.05 * dot.y for dot in dots), *(rule.value for rule in rules if rule.axis == "y")],
    )
    groups = [
        Dots(refused, "grey", "ruled out", hollow=True),
        Dots(fitting, "blue", "fits"),
        Dots(picked, "green", "picked"),
    ]
    marks: list[Mark] = [*rules, *(group for group in groups if group.dots)]
    return [
        Plot(
            "Each setting's latency against its cost",
            x,
            y,
            marks,
            "Down and to the left is better. The numbers are those of the table.",
            height=260,
        )
    ]
