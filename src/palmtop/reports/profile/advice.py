"""What to change: each flag with the gain that was measured, or a mark that it was not tried."""

from palmtop.profiling.report import Advice, Report
from palmtop.reports.document import Note, Span, Tone, Words
from palmtop.reports.profile import facts
from palmtop.reports.units import duration, megabytes

_MARKS: dict[str, tuple[str, Tone]] = {
    "recommended": ("Use", "good"),
    "unchecked": ("Check on real inputs", "warning"),
    "untried": ("Not tried", "faint"),
    "rejected": ("Tried, not advised", "plain"),
}


def headlines(report: Report) -> list[Note]:
    """What a reader must not miss: the warnings, and the best advice."""
    best = [_note(advice)._replace(detail="") for advice in report.advice if advice.outcome == "recommended"][:1]
    return [*facts.interruption(report.interrupted), *warnings(report), *best]


def warnings(report: Report) -> list[Note]:
    return [Note(warning.message, tone="warning") for warning in report.warnings]


def notes(report: Report) -> list[Note]:
    """The first `recommendations` only put the advice that was not rejected into sentences."""
    offered = [_note(advice) for advice in report.advice if advice.outcome != "rejected"]
    others = [Note(sentence, tone="warning") for sentence in report.recommendations[len(offered) :]]
    return [*offered, *others, *(_note(advice) for advice in report.advice if advice.outcome == "rejected")]


def _note(advice: Advice) -> Note:
    mark, tone = _MARKS[advice.outcome]
    return Note([Span(mark, tone), " ", Span(advice.flags, "code"), f": {advice.reason}"], _evidence(advice), tone)


def _evidence(advice: Advice) -> Words:
    figures = [] if advice.latency_ms is None else [duration(advice.latency_ms)]
    if advice.speedup is not None and advice.speedup_interval:
        low, high = advice.speedup_interval
        figures.append(f"{advice.speedup:.2f}x the speed (99%: {low:.2f} to {high:.2f})")
    if advice.peak_memory_mb is not None:
        figures.append(f"peak {megabytes(advice.peak_memory_mb)}")
    if advice.agreement is None:
        return ", ".join(figures)
    return [", ".join([*figures, "agreement "]), facts.agreement(advice.agreement)]
