"""The events of one measured process, gathered."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from palmtop.backends.events import Batch, Event, Finished, Loaded, Traced


@dataclass
class Timings:
    """Times are in seconds. Run `i` took feed `i % feeds`."""

    feeds: int
    loaded: Loaded | None = None
    starts: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    last: Batch | None = None
    resident_mb: list[tuple[int, float]] = field(default_factory=list)
    traces: list[Traced] = field(default_factory=list)
    finished: Finished | None = None
    origin: float = math.inf  # of the timed runs, on this process's monotonic clock

    def gather(self, events: Generator[Event, None, None], watch: Callable[[Batch], None] | None = None) -> "Timings":
        """What came before an error or Ctrl-C stays."""
        with closing(events):
            for event in events:
                match event:
                    case Loaded():
                        self.loaded = event
                    case Batch():
                        self._add(event)
                        if watch:
                            watch(event)
                    case Traced():
                        self.traces.append(event)
                    case Finished():
                        self.finished = event
        return self

    @property
    def elapsed(self) -> float:
        return self.starts[-1] + self.seconds[-1]

    @property
    def medians(self) -> NDArray[np.float64]:
        """Of each feed that was run."""
        return np.array([np.median(self.seconds[i :: self.feeds]) for i in range(min(self.feeds, len(self.seconds)))])

    @property
    def typical(self) -> float:
        return float(self.medians.mean())

    @property
    def peak_mb(self) -> float | None:
        peaks = self.loaded and self.loaded.loading_peak_mb, self.last and self.last.peak_mb
        return max((peak for peak in peaks if isinstance(peak, float | int)), default=None)

    @property
    def others_cores(self) -> float:
        """The cores that other programs kept busy, or 0 for a run too short for the kernel's hundredths of a second."""
        return (self.last.others_cpu_seconds or 0) / self.elapsed if self.last and self.elapsed > 0.2 else 0.0

    def _add(self, batch: Batch) -> None:
        self.starts += batch.starts
        self.seconds += batch.seconds
        self.last = batch
        self.origin = min(self.origin, time.monotonic() - self.elapsed)  # The quickest delivery is the truest.
        if batch.resident_mb is not None:
            self.resident_mb.append((len(self.seconds), batch.resident_mb))
