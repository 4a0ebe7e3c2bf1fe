"""What a model costs a browser's processes, which a page cannot see for itself."""

from palmtop.machines import memory
from palmtop.machines.browser import Browser

MEMORY = "what the tab's and the GPU's processes gain over an empty tab"
LEAST_CPU_SECONDS = 0.2
"""The browser counts CPU time in hundredths of a second."""


class Usage:
    """From now on, while the tab is still empty. Every figure is None where the system does not give it."""

    def __init__(self, browser: Browser) -> None:
        self._browser, self._cpu = browser, browser.processes()
        self._empty = {process: sizes[0] for process in self._cpu if (sizes := memory.others_mb(process))}
        self._knows_peaks = self.reset_peaks()

    def reset_peaks(self) -> bool:
        return any([memory.reset_peak(process) for process in self._empty])  # noqa: C419  # each must be reset

    def restart_cpu(self) -> None:
        self._cpu = self._browser.processes()

    def cpu_seconds(self, elapsed: float) -> float | None:
        if not self._cpu or elapsed < LEAST_CPU_SECONDS:
            return None
        return sum(seconds - self._cpu.get(process, 0) for process, seconds in self._browser.processes().items())

    def resident_mb(self) -> float | None:
        return self._gain(0) if self._empty else None

    def peak_mb(self) -> float | None:
        return self._gain(1) if self._knows_peaks else None

    def _gain(self, figure: int) -> float:
        """A process that has ended, or has shrunk, held an earlier tab."""
        sizes = {process: memory.others_mb(process) for process in self._empty}
        return sum(max(now[figure] - self._empty[process], 0) for process, now in sizes.items() if now)
