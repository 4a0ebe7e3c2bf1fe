"""Collects the events that one measured process sends."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from palmtop.events import Batch, Event, Finished, Loaded, Traced


@dataclass
class Timings:
    """The runs of one process. Times are in seconds. The inputs are used in rotation: run `i` took feed `i % feeds`."""

    feeds: int
    loaded: Loaded | None = None
    starts: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    last: Batch | None = None
    resident_mb: list[tuple[int, float]] = field(default_factory=list)
    traces: list[Traced] = field(default_factory=list)
    finished: Finished | None = None
    origin: float = math.inf  # when the timed runs began, on this process's monotonic clock

    def gather(self, events: Generator[Event, None, None], watch: Callable[[Batch], None] | None = None) -> "Timings":
        """Record each event as it comes, and pass each batch to `watch`. An error or Ctrl-C keeps what came before."""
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
        """The median latency of each feed that was run."""
        return np.array([np.median(self.seconds[i :: self.feeds]) for i in range(min(self.feeds, len(self.seconds)))])

    @property
    def typical(self) -> float:
        """The mean of the feeds' median latencies."""
        return float(self.medians.mean())

    @property
    def peak_mb(self) -> float | None:
        """The higher of the peaks while loading and while running."""
        loading = self.loaded.loading_peak_mb if self.loaded else None
        running = self.last.peak_mb if self.last else None
        return max((peak for peak in (loading, running) if peak is not None), default=None)

    @property
    def others_cores(self) -> float:
        """How many cores other programs kept busy. It is 0 if the runs were too short for the kernel's 10 ms ticks."""
        return (self.last.others_cpu_seconds or 0) / self.elapsed if self.last and self.elapsed > 0.2 else 0.0

    def _add(self, batch: Batch) -> None:
        self.starts += batch.starts
        self.seconds += batch.seconds
        self.last = batch
        # Every batch arrives a little late, so the earliest estimate of the origin is the most accurate.
        self.origin = min(self.origin, time.monotonic() - self.elapsed)
        if batch.resident_mb is not None:
            self.resident_mb.append((len(self.seconds), batch.resident_mb))
