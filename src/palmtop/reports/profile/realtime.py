"""Renders whether the model kept up with its frames in the realtime mode."""

from palmtop.records.profile import Realtime
from palmtop.reports.document import Span, StyledText
from palmtop.units import count, duration


def verdict(realtime: Realtime, runs: int) -> StyledText:
    if realtime.missed_deadlines:
        return [
            "misses ",
            Span(f"{realtime.missed_deadlines:,} of {runs:,}", "bad"),
            f" deadlines at {realtime.fps:g} fps",
        ]
    return ["keeps up with ", Span(f"{realtime.fps:g} fps", "figure")]


def lines(realtime: Realtime) -> list[tuple[str, StyledText]]:
    missed = Span(f"{realtime.missed_deadlines:,} missed", "bad" if realtime.missed_deadlines else "good")
    dropped = count(realtime.dropped_frames, "frame")
    return [
        ("Pace", f"{realtime.achieved_fps:.1f} of {realtime.fps:g} fps, jitter {duration(realtime.jitter_ms)}"),
        ("Deadline", [f"{duration(realtime.deadline_ms)}: ", missed, f", {dropped} dropped"]),
    ]
