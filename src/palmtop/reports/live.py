"""Shows the realtime mode while it runs: a graph that redraws on a terminal, and an occasional line anywhere else."""

import statistics
import time
from collections import deque
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from palmtop.reports.document import Span, StyledText, plain
from palmtop.reports.terminal import styled
from palmtop.units import count, duration

SECONDS_BETWEEN_LINES = 2.0
RECENT_FRAMES = 120
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=+*#"


class LiveView:
    """A callback that takes each frame's milliseconds, and whether it missed its deadline."""

    def __init__(
        self, fps: float, console: Console, note: Callable[[str], None], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._fps = fps
        self._console = console
        self._note = note
        self._now = now
        self._recent = deque[tuple[float, bool]](maxlen=RECENT_FRAMES)
        self._frames = self._missed = 0
        self._live: Live | None = None
        self._last_line = 0.0

    def __call__(self, latency_ms: float, missed: bool) -> None:
        self._recent.append((latency_ms, missed))
        self._frames += 1
        self._missed += missed
        if not self._console.is_interactive:
            if self._frames == 1:
                self._last_line = self._now()
            elif self._now() >= self._last_line + SECONDS_BETWEEN_LINES:
                self._last_line = self._now()
                self._note(plain(self._status(list(self._recent))))
        elif self._live is None:
            self._live = Live(console=self._console, get_renderable=self._graph, transient=True, redirect_stdout=False)
            self._live.start(refresh=True)

    def close(self) -> None:
        """Remove the graph from the terminal. Another frame would start a new one."""
        live, self._live = self._live, None
        if live:
            live.stop()

    def _status(self, recent: list[tuple[float, bool]]) -> StyledText:
        times = [ms for ms, _ in recent]
        return [
            f"{count(self._frames, 'frame')} at {self._fps:g} fps, ",
            Span(f"{self._missed:,} missed", "bad" if self._missed else "good"),
            f"; lately {duration(statistics.median(times))}, at worst {duration(max(times))}",
        ]

    def _graph(self) -> Text:
        recent = list(self._recent)  # This runs on the drawing thread, so it works on a copy.
        deadline = 1000 / self._fps
        bars = _ASCII_BARS if self._console.options.ascii_only else _BARS
        graph = [
            Span(bars[int(min(ms / deadline, 1) * (len(bars) - 1))], "bad" if missed else "good")
            for ms, missed in recent[-self._console.width :]
        ]
        key = Span(f"A full bar is the deadline, {duration(deadline)}. Ctrl-C stops and reports.", "faint")
        return styled([self._status(recent), "\n", graph, "\n", key])
