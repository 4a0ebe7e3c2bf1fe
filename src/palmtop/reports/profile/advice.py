"""Renders a profile's advice: each other setting with its measured gain, or a mark that it was not tried."""

from collections.abc import Sequence
from itertools import groupby

from palmtop.profiling.recommendations import remarks
from palmtop.records.profile import Advice, Report
from palmtop.reports import phrases
from palmtop.reports.document import Note, Span, StyledText, Tone
from palmtop.units import count, megabytes

_MARKS: dict[str, tuple[str, Tone]] = {
    "recommended": ("Use", "good"),
    "unchecked": ("Unchecked:", "warning"),
    "untried": ("Untried:", "faint"),
    "rejected": ("Not advised:", "plain"),
}


def headlines(report: Report) -> list[Note]:
    """Return the notes that a reader must not miss: the warnings, a failed gate or budget, and the best advice."""
    best = [_note([advice])._replace(detail="") for advice in report.advice if advice.outcome == "recommended"][:1]
    return [*phrases.interruption(report.interrupted), *warnings(report), *_remarks(report), *best]


def warnings(report: Report) -> list[Note]:
    return [Note(warning.message, tone="warning") for warning in report.warnings]


def notes(report: Report) -> list[Note]:
    recommended = [_note([advice]) for advice in report.advice if advice.outcome == "recommended"]
    others = (advice for advice in report.advice if advice.outcome != "recommended")
    alike = groupby(others, lambda advice: advice.model_dump(exclude={"flags"}))
    return [*recommended, *_remarks(report), *(_note(list(group)) for _, group in alike)]


def _remarks(report: Report) -> list[Note]:
    return [Note(sentence, tone="warning") for sentence in remarks(report)]


def _note(alike: Sequence[Advice]) -> Note:
    """Make one note for advice that differs only in its flags. Unless it is recommended, they are the subject."""
    advice = alike[0]
    flags: list[StyledText] = [[", " if index else "", Span(each.flags, "code")] for index, each in enumerate(alike)]
    mark, tone = _MARKS[advice.outcome]
    link = ": " if advice.outcome == "recommended" else " "
    return Note([Span(mark, tone), " ", flags, link, advice.reason], _evidence(advice), tone)


def _evidence(advice: Advice) -> StyledText:
    figures = []
    if advice.speedup_interval:
        low, high = advice.speedup_interval
        figures.append(f"99% interval of the speed-up {low:.2f}x to {high:.2f}x")
    if advice.peak_memory_mb is not None:
        figures.append(f"peak memory {megabytes(advice.peak_memory_mb)}")
    if advice.agreement is None:
        return "; ".join(figures)
    if advice.outcome == "recommended":  # Its reason already gives the agreement.
        return "; ".join([*figures, f"passes the gate on {count(advice.agreement.num_inputs, 'real input')}"])
    return ["; ".join([*figures, "agreement "]), phrases.agreement(advice.agreement)]
