"""What a model costs a browser's processes, which a page cannot see for itself."""

from palmtop.machines import memory
from palmtop.machines.browser import Browser
from palmtop.machines.load import busy_seconds

MEMORY = "what the tab's and the GPU's processes gain over an empty tab"
MIN_CPU_SECONDS = 0.2
"""The browser counts CPU time in hundredths of a second."""


class Usage:
    """From now on, while the tab is still empty. Every figure is None where the system does not give it."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self.restart_cpu()
        self._empty = {process: sizes[0] for process in self._cpu if (sizes := memory.others_mb(process))}
        self._knows_peaks = self.reset_peaks()

    def reset_peaks(self) -> bool:
        return any([memory.reset_peak(process) for process in self._empty])  # noqa: C419  # each must be reset

    def restart_cpu(self) -> None:
        self._cpu, self._busy = self._browser.processes(), busy_seconds()

    def cpu_seconds(self, elapsed: float) -> tuple[float | None, float | None]:
        """Its own, and those of the rest of the machine."""
        if not self._cpu or elapsed < MIN_CPU_SECONDS:
            return None, None
        own = sum(seconds - self._cpu.get(process, 0) for process, seconds in self._browser.processes().items())
        busy = busy_seconds()
        return own, None if busy is None or self._busy is None else max(0.0, busy - self._busy - own)

    def resident_mb(self) -> float | None:
        return self._gain(0) if self._empty else None

    def peak_mb(self) -> float | None:
        return self._gain(1) if self._knows_peaks else None

    def _gain(self, figure: int) -> float:
        """A process that has ended, or has shrunk, held an earlier tab."""
        sizes = {process: memory.others_mb(process) for process in self._empty}
        return sum(max(now[figure] - self._empty[process], 0) for process, now in sizes.items() if now)
