"""What a measured process is asked to do, and what it tells as it goes. Times are in seconds.

The events come in the order of this file. Samples leave the process in batches, so that they never add to its memory
and an interruption loses only the last few.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from palmtop.backends.backend import Span


class Schedule(NamedTuple):
    """A first run on the first feed; the warm-up and the timed runs, each from the first feed on; the traced runs."""

    warmup: int = 0
    iterations: int = 1
    min_seconds: float = 0.0  # Timed runs go on until there are `iterations` of them and this long has passed.
    period: float = 0.0  # If set, each warm-up and timed run waits for the next multiple of it, as for a frame.
    traced: int = 0  # Runs on the first feed with a timer around each step.
    batch_seconds: float = 0.25  # A batch is sent after the first run that ends this long after the last was.


class Loaded(NamedTuple):
    load: float
    first_run: float
    start_to_first_result: float
    loading_peak_mb: float | None
    peak_was_reset: bool  # after loading, so that a batch's peak is that of running alone
    from_cache: bool = True


class Batch(NamedTuple):
    starts: Sequence[float]  # counted from the end of the warm-up, as the multiples of the period are
    seconds: Sequence[float]
    cpu_seconds: float | None  # of this process, since the first timed run began; a browser may not tell
    peak_mb: float | None
    resident_mb: float | None
    others_cpu_seconds: float | None = None  # of the rest of the machine, over the same time


class Traced(NamedTuple):
    spans: Sequence[Span]  # of one run
    why_none: str | None = None


class Finished(NamedTuple):
    details: Mapping[str, str]  # what really ran
    resident_weights_mb: float | None = None


Event: TypeAlias = Loaded | Batch | Traced | Finished
