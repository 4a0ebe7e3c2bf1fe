"""The realtime mode as it goes: a view that redraws on a terminal, and a line now and then anywhere else."""

import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from palmtop.profiling.report import Realtime
from palmtop.reports.document import Document, Facts, Paragraph, Section, Span, Words, plain
from palmtop.reports.profile.realtime import lines
from palmtop.reports.terminal import lay_out
from palmtop.reports.units import count, duration

SECONDS_BETWEEN_LINES = 2.0
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=+*#"


class LiveView:
    """Call it with all that was measured so far. It draws only then, so that it takes no time from the runs."""

    def __init__(self, console: Console, note: Callable[[str], None], now: Callable[[], float] = time.monotonic) -> None:
        self._console, self._note, self._now = console, note, now
        self._live: Live | None = None
        self._next_line = now()

    def __call__(self, realtime: Realtime, latencies_ms: Sequence[float]) -> None:
        if not latencies_ms:
            return
        latest = f"{count(len(latencies_ms), 'run')}, the last in {duration(latencies_ms[-1])}"
        if self._console.is_interactive:
            if self._live is None:
                self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
                self._live.start()
            self._live.update(self._picture(latest, realtime, latencies_ms), refresh=True)
        elif self._now() >= self._next_line:
            self._next_line = self._now() + SECONDS_BETWEEN_LINES
            self._note("; ".join([latest, *(f"{label.lower()} {plain(words)}" for label, words in lines(realtime))]))

    def close(self) -> None:
        """Take the view away. The next call would start another."""
        live, self._live = self._live, None
        if live:
            live.stop()

    def _picture(self, latest: str, realtime: Realtime, latencies_ms: Sequence[float]) -> Text:
        """A full bar is the deadline."""
        bars = _ASCII_BARS if self._console.options.ascii_only else _BARS
        loads = (ms / realtime.deadline_ms for ms in latencies_ms[-max(self._console.width - 4, 1) :])
        graph: Words = [Span(bars[int(min(load, 1) * (len(bars) - 1))], "bad" if load > 1 else "good") for load in loads]
        section = Section("", [Paragraph(graph), Facts(lines(realtime))])
        return lay_out(Document("", [latest, Span("  Ctrl-C stops and reports", "faint")], [section]), self._console.width)
