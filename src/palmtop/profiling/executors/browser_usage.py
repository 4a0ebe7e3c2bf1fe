"""Measures the memory and CPU time that a model costs a browser's processes, which a page cannot see for itself."""

from palmtop.machines import memory
from palmtop.machines.browser import Browser
from palmtop.machines.load import busy_seconds

MEMORY_METHOD = "what the tab's and the GPU's processes gain over an empty tab"
MIN_CPU_SECONDS = 0.2
"""The browser counts CPU time in hundredths of a second, so a shorter span cannot be measured."""
_RESIDENT, _PEAK = 0, 1  # positions in the result of `memory.others_mb`


class BrowserUsage:
    """Usage since this was made, which must be while the tab is empty. A figure that the system lacks is None."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self.restart_cpu()
        self._empty = {process: sizes[_RESIDENT] for process in self._cpu if (sizes := memory.others_mb(process))}
        self._knows_peaks = self.reset_peaks()

    def reset_peaks(self) -> bool:
        """Reset the peak memory of every process, and return whether that worked for any."""
        return any([memory.reset_peak(process) for process in self._empty])  # noqa: C419  # each must be reset

    def restart_cpu(self) -> None:
        self._cpu = self._browser.processes()
        self._busy = busy_seconds()

    def cpu_seconds(self, elapsed: float) -> tuple[float | None, float | None]:
        """The CPU seconds of the browser and of the rest of the machine, since `restart_cpu`."""
        if not self._cpu or elapsed < MIN_CPU_SECONDS:
            return None, None
        own = sum(seconds - self._cpu.get(process, 0) for process, seconds in self._browser.processes().items())
        busy = busy_seconds()
        return own, None if busy is None or self._busy is None else max(0.0, busy - self._busy - own)

    def resident_mb(self) -> float | None:
        return self._gain(_RESIDENT) if self._empty else None

    def peak_mb(self) -> float | None:
        return self._gain(_PEAK) if self._knows_peaks else None

    def _gain(self, figure: int) -> float:
        """How much the processes have grown, in their resident size or in their peak.

        A process that has ended or shrunk held an earlier tab, and counts as nothing.
        """
        sizes = {process: memory.others_mb(process) for process in self._empty}
        return sum(max(now[figure] - self._empty[process], 0) for process, now in sizes.items() if now)
