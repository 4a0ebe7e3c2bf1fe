"""Checks whether the latency held steady, and names the likely cause if it did not."""

from collections.abc import Sequence

import numpy as np

from palmtop.inputs import Feed
from palmtop.machines.sensors import Reading
from palmtop.profiling.timings import Timings
from palmtop.records.profile import Caution, Drift
from palmtop.units import duration

MIN_RUNS = 20
MIN_RUNS_PER_GROUP = 4
DRIFT_FACTOR = 1.10
"""The first and last fifths of the runs must differ by this factor to count as drift."""
MAX_NOISE = 0.10
"""The standard deviation, relative to the mean and with drift removed, above which the runs count as noisy."""
_HEATING_CELSIUS = 3  # a rise in temperature that is worth naming as a cause
_SLOWER_CLOCK = 0.95  # and likewise a fall of the clock to this fraction
_BUSY_CORES = 0.15  # and likewise this many cores used by other programs
_CONTENDED_CORES = 0.5  # Taking this many cores from the model's threads earns a warning by itself.


def judge_stability(
    timings: Timings, feeds: Sequence[Feed], before: Reading, after: Reading, spare_cpus: int, gaps: dict[str, str]
) -> tuple[Drift | None, list[Caution]]:
    """Return the drift and any warnings. `before` and `after` are the sensors at the start and end of the runs."""
    groups = _groups(feeds, len(timings.seconds))
    min_runs = max(MIN_RUNS, MIN_RUNS_PER_GROUP * len(set(groups)))
    if len(timings.seconds) < min_runs:
        gaps["drift"] = f"it takes {min_runs} runs to tell"
        return None, []
    fifths = np.array_split(1000 * _normalised(timings.seconds, groups), 5)
    early_low, early, early_high = np.percentile(fifths[0], (25, 50, 75))
    late_low, late, late_high = np.percentile(fifths[-1], (25, 50, 75))
    slowed = late > DRIFT_FACTOR * early and late_low > early_high
    sped_up = early > DRIFT_FACTOR * late and early_low > late_high
    change = f"from {duration(early)} to {duration(late)}"
    cautions = []
    if slowed:
        heat = _heat(before, after)
        contention = _contention(timings, spare_cpus)
        is_temporary = contention and not heat and spare_cpus >= 0
        remedy = "Measure again when they are idle" if is_temporary else "Expect the sustained figure in long use"
        message = f"Runs slowed {change}, {heat or contention or _NO_SENSOR_SHOWS}. {remedy}."
        cautions.append(Caution(kind="drift", message=message))
    elif sped_up:
        message = f"Runs sped up {change}, as when a clock is still rising or caches are filling. Raise --warmup."
        cautions.append(Caution(kind="warmup", message=message))
    noise = float(np.std(np.concatenate([_without_trend(fifth) for fifth in fifths])))
    if noise > MAX_NOISE:
        cause = _contention(timings, spare_cpus) or "most likely from interrupts or a changing clock"
        message = f"Runs vary by {noise:.0%}, {cause}. Trust the median, and `palmtop compare` for differences."
        cautions.append(Caution(kind="noise", message=message))
    busy = contention_warning(timings.others_cores, spare_cpus)
    if busy and not cautions:
        cautions.append(Caution(kind="noise", message=f"{busy} Measure again when they are idle."))
    return Drift(early_ms=early, sustained_ms=late, flagged=bool(slowed)), cautions


_NO_SENSOR_SHOWS = "most likely because the processor lowered its clock, though no sensor here shows it"


def _groups(feeds: Sequence[Feed], runs: int) -> list[int]:
    """Give each feed a group whose runs should all take equally long.

    Each feed is its own group if there are enough runs. Otherwise feeds of the same shapes share one.
    """
    if runs >= MIN_RUNS_PER_GROUP * len(feeds):
        return list(range(len(feeds)))
    shapes = [[array.shape for array in feed.values()] for feed in feeds]
    return [shapes.index(shape) for shape in shapes]


def _normalised(seconds: Sequence[float], groups: Sequence[int]) -> np.ndarray:
    """Scale each run by its group's median, so that different inputs do not look like noise."""
    times = np.array(seconds)
    group_of_run = np.resize(groups, len(seconds))
    group_median = np.empty_like(times)
    for group in set(group_of_run):
        group_median[group_of_run == group] = np.median(times[group_of_run == group])
    return np.asarray(times / group_median * group_median.mean())


def _without_trend(times: np.ndarray) -> np.ndarray:
    """Return each run's deviation from the best straight line, relative to the mean."""
    runs = np.arange(len(times))
    return np.asarray((times - np.polyval(np.polyfit(runs, times, 1), runs)) / times.mean())


def _heat(before: Reading, after: Reading) -> str | None:
    signs = ["the device throttled itself"] if after.throttled else []
    if before.celsius and after.celsius and after.celsius - before.celsius >= _HEATING_CELSIUS:
        signs.append(f"the processor heated from {before.celsius:.0f} to {after.celsius:.0f} °C")
    if before.clock_mhz and after.clock_mhz and after.clock_mhz < _SLOWER_CLOCK * before.clock_mhz:
        signs.append(f"the clock fell from {before.clock_mhz:.0f} to {after.clock_mhz:.0f} MHz")
    return f"as {' and '.join(signs)}" if signs else None


def _contention(timings: Timings, spare_cpus: int) -> str | None:
    if spare_cpus < 0:
        return "as there are more --threads than cores"
    others = timings.others_cores
    return f"while other programs used {others:.0%} of a core" if others > _BUSY_CORES else None


def contention_warning(others_cores: float, spare_cpus: int) -> str | None:
    """Return a warning if other programs took cores from the model. A steady load slows runs without adding noise."""
    if others_cores - max(spare_cpus, 0) < _CONTENDED_CORES:
        return None
    return f"Other programs used {others_cores:.0%} of a core, and so took time from the model's threads."
