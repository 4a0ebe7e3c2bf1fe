"""The view of a `Tuning`: the setting that was picked, and what each of the others would cost."""

from collections.abc import Iterator

from palmtop.records.tuning import CandidateResult, Tuning
from palmtop.reports import phrases
from palmtop.reports.charts import Axis, Dot, Dots, Mark, Plot, Rule
from palmtop.reports.document import (
    Block,
    Column,
    Document,
    FieldList,
    KeyFigure,
    Note,
    Notes,
    Section,
    Span,
    StyledText,
    Table,
)
from palmtop.units import count, duration, megabytes, time_unit, with_milli

RECORD = Tuning

MAX_LIMIT_FACTOR = 2
"""A limit more than this factor beyond every setting is not drawn, as it would squeeze the settings into a corner."""
_BEST = {"latency": "fastest", "memory": "smallest", "energy": "most energy-efficient"}


def document(tuning: Tuning) -> Document:
    pick = tuning.candidates[0] if tuning.settings and tuning.candidates else None
    name = Span(tuning.model_name, "strong")
    ran_on = phrases.ran_on(tuning.measured_on, tuning.settings.platform if tuning.settings else "generic")
    answer: StyledText = [Span("No setting", "bad"), " of ", name, " meets the constraints ", ran_on]
    if pick:
        best = _BEST[tuning.goal]
        flags = phrases.flags(pick.flags)
        answer = [name, f" is {best} with ", flags, ", taking ", Span(duration(pick.latency_ms), "figure"), " ", ran_on]
    deadline = "" if tuning.deadline_ms is None else f", a deadline of {duration(tuning.deadline_ms)}"
    inputs = "generated inputs" if tuning.inputs == "generated" else tuning.inputs
    constraints = f"the accuracy gate on {inputs}, a budget of {tuning.budget_mb} MB{deadline}"
    lines = [("Within", constraints), ("Agreement", phrases.agreement(pick.agreement) if pick else "")]
    objections = [
        Note([phrases.flags(candidate.flags), ": ", "; ".join(candidate.objections)], tone="warning")
        for candidate in tuning.candidates
        if candidate.objections
    ]
    return Document(
        title=tuning.model_name,
        answer=answer,
        context=f"{count(len(tuning.candidates), 'setting')} · {phrases.timestamp(tuning.created_at)}",
        key_figures=_key_figures(pick, tuning) if pick else (),
        sections=[
            Section("", [Notes([*phrases.interruption(tuning.interrupted), *map(Note, tuning.notes)])]),
            Section("The trade-off", [*_chart(tuning, pick), _table(tuning, pick), FieldList(lines)]),
            Section("Ruled out", [Notes(objections)]),
        ],
    )


def rows(tuning: Tuning) -> Iterator[dict[str, object]]:
    for rank, candidate in enumerate(tuning.candidates):
        yield {
            "picked": tuning.settings is not None and rank == 0,
            **candidate.model_dump(exclude={"agreement", "objections"}),
            "objections": "; ".join(candidate.objections),
            **phrases.agreement_columns(candidate.agreement),
        }


def _key_figures(pick: CandidateResult, tuning: Tuning) -> list[KeyFigure]:
    key_figures = [
        KeyFigure("Latency", duration(pick.latency_ms), f"p95 {duration(pick.p95_latency_ms)}"),
        KeyFigure("Peak memory", megabytes(pick.peak_memory_mb), f"budget {tuning.budget_mb} MB"),
    ]
    if pick.joules_per_inference is not None:
        key_figures.append(KeyFigure("Energy", with_milli(pick.joules_per_inference, "J"), "an inference, above idle"))
    if pick.agreement:
        key_figures.append(KeyFigure("Agreement", f"{pick.agreement.mean:.4f}", f"worst {pick.agreement.worst:.4f}"))
    return key_figures


def _table(tuning: Tuning, pick: CandidateResult | None) -> Table:
    has_energy = any(candidate.joules_per_inference is not None for candidate in tuning.candidates)
    columns = [
        Column("#", numeric=True),
        Column("Setting"),
        Column("Latency", numeric=True),
        Column("Memory", numeric=True),
    ]
    if has_energy:
        columns.append(Column("Energy", numeric=True, minor=tuning.goal != "energy"))
    columns += [
        phrases.AGREEMENT,
        Column("p95", numeric=True, minor=True),
        Column("Verdict", minor=True),
        Column("Samples", numeric=True, minor=True),
    ]
    lines = []
    for rank, candidate in enumerate(tuning.candidates, 1):
        cells: list[StyledText] = [
            Span(str(rank), "bad" if candidate.objections else "plain"),
            phrases.flags(candidate.flags),
            duration(candidate.latency_ms),
            megabytes(candidate.peak_memory_mb),
        ]
        if has_energy:
            cells.append(with_milli(candidate.joules_per_inference, "J"))
        cells += [
            phrases.agreement_cell(candidate.agreement, candidate.precision == "fp32"),
            duration(candidate.p95_latency_ms, candidate.latency_ms),
            _verdict(candidate, pick),
            str(candidate.turns or ""),
        ]
        lines.append(cells)
    return Table(columns, lines, highlighted_row=0 if pick else None)


def _verdict(candidate: CandidateResult, pick: CandidateResult | None) -> StyledText:
    if candidate is pick:
        return Span("picked", "good")
    return Span("ruled out", "bad") if candidate.objections else "fits"


def _chart(tuning: Tuning, pick: CandidateResult | None) -> list[Block]:
    """Plot each setting's latency against its energy if that is the goal, and otherwise against its memory."""
    by_energy = tuning.goal == "energy"
    measured = []
    for candidate in tuning.candidates:
        cost = candidate.joules_per_inference if by_energy else candidate.peak_memory_mb
        if candidate.latency_ms is not None and cost is not None:
            measured.append((candidate, candidate.latency_ms, cost))
    if not measured:
        return []
    unit, scale = time_unit(max(ms for _, ms, _ in measured))
    picked: list[Dot] = []
    fitting: list[Dot] = []
    ruled_out: list[Dot] = []
    for candidate, ms, cost in measured:
        group = picked if candidate is pick else ruled_out if candidate.objections else fitting
        group.append(
            Dot(
                ms * scale,
                cost,
                f"{candidate.flags}: {duration(ms)}",
                label=str(tuning.candidates.index(candidate) + 1),
                radius=8 if candidate is pick else 5.5,
            )
        )
    dots = [*picked, *fitting, *ruled_out]
    rules = []
    if not by_energy and tuning.budget_mb < MAX_LIMIT_FACTOR * max(dot.y for dot in dots):
        rules.append(Rule("y", tuning.budget_mb, f"budget {tuning.budget_mb} MB", "red"))
    if tuning.deadline_ms is not None and tuning.deadline_ms * scale < MAX_LIMIT_FACTOR * max(dot.x for dot in dots):
        rules.append(Rule("x", tuning.deadline_ms * scale, f"deadline {duration(tuning.deadline_ms)}", "amber"))
    x = Axis.linear(
        f"latency, {unit}",
        [0, *(1.05 * dot.x for dot in dots), *(rule.value for rule in rules if rule.axis == "x")],
    )
    y = Axis.linear(
        "J an inference" if by_energy else "peak memory, MB",
        [0, *(1.05 * dot.y for dot in dots), *(rule.value for rule in rules if rule.axis == "y")],
    )
    groups = [
        Dots(ruled_out, "grey", "ruled out", hollow=True),
        Dots(fitting, "blue", "fits"),
        Dots(picked, "green", "picked"),
    ]
    marks: list[Mark] = [*rules, *(group for group in groups if group.dots)]
    caption = "Down and to the left is better. The numbers are those of the table."
    return [Plot("Each setting's latency against its cost", x, y, marks, caption, height=260)]
