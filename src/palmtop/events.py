"""What a timed process is asked to do (a `Schedule`), and the events that it sends back as it goes.

Every executor uses these, whether the model runs in Python, in an exported library or in a page. The events come in
the order in which this file defines them, and all times are in seconds. Samples leave the process in batches, so that
they never add to its memory, and an interruption loses only the last few.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from palmtop.backends.backend import Span


class Schedule(NamedTuple):
    """The runs to make, in four phases: one first run, the warm-up, the timed runs, and the traced runs.

    The warm-up and the timed runs each cycle through the feeds from the first. The other phases use the first feed.
    """

    warmup: int = 0
    iterations: int = 1
    min_seconds: float = 0.0  # Timed runs go on until there are `iterations` of them and this long has passed.
    period: float = 0.0  # If set, each warm-up and timed run starts on a multiple of it, like a video frame.
    traced: int = 0  # The number of runs with a timer around each step.
    batch_seconds: float = 0.25  # A batch is sent once a run ends at least this long after the previous batch.


class Loaded(NamedTuple):
    """The model has been loaded, and has made its first run."""

    load: float
    first_run: float
    start_to_first_result: float
    loading_peak_mb: float | None
    peak_was_reset: bool  # whether the peak was reset after loading, so that a batch's peak counts only running
    from_cache: bool = True


class Batch(NamedTuple):
    """The timed runs since the previous batch, and the process's use of CPU and memory so far."""

    starts: Sequence[float]  # counted from the end of the warm-up, as the multiples of the period are
    seconds: Sequence[float]
    cpu_seconds: float | None  # used by this process since the first timed run began; None if a browser hides it
    peak_mb: float | None
    resident_mb: float | None
    others_cpu_seconds: float | None = None  # used by the rest of the machine over the same time


class Traced(NamedTuple):
    """One traced run."""

    spans: Sequence[Span]
    why_none: str | None = None  # the reason, if the backend could not time its steps


class Finished(NamedTuple):
    """The last event."""

    details: Mapping[str, str]  # what really ran
    resident_weights_mb: float | None = None


Event: TypeAlias = Loaded | Batch | Traced | Finished
