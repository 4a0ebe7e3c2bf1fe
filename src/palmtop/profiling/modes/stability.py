"""Whether the latency held steady, and the likely cause if it did not."""

from collections.abc import Sequence

import numpy as np

from palmtop.inputs import Feed
from palmtop.machines.sensors import Reading
from palmtop.profiling.timings import Timings
from palmtop.records.profile import Caution, Drift
from palmtop.units import duration

MIN_RUNS, MIN_RUNS_A_GROUP = 20, 4
DRIFT = 1.10
NOISE = 0.10  # the standard deviation, as a share of the mean, once the drift is taken out
_HEATING_CELSIUS, _SLOWER_CLOCK, _BUSY_CORES, _CROWDING_CORES = 3, 0.95, 0.15, 0.5


def judge_stability(
    timings: Timings, feeds: Sequence[Feed], before: Reading, after: Reading, spare_cpus: int, gaps: dict[str, str]
) -> tuple[Drift | None, list[Caution]]:
    """The readings are from the start and the end of the timed runs."""
    groups = _groups(feeds, len(timings.seconds))
    if len(timings.seconds) < (least := max(MIN_RUNS, MIN_RUNS_A_GROUP * len(set(groups)))):
        gaps["drift"] = f"it takes {least} runs to tell"
        return None, []
    fifths = np.array_split(1000 * _levelled(timings.seconds, groups), 5)
    (early_low, early, early_high), (late_low, late, late_high) = (
        np.percentile(fifth, (25, 50, 75)) for fifth in (fifths[0], fifths[-1])
    )
    slowed, quickened = late > DRIFT * early and late_low > early_high, early > DRIFT * late and early_low > late_high
    change = f"from {duration(early)} to {duration(late)}"
    cautions = []
    if slowed:
        heat, contention = _heat(before, after), _contention(timings, spare_cpus)
        is_passing = contention and not heat and spare_cpus >= 0
        remedy = "Measure again when they are idle" if is_passing else "Expect the sustained figure in long use"
        message = f"Runs slowed {change}, {heat or contention or _NO_SENSOR_SHOWS}. {remedy}."
        cautions.append(Caution(kind="drift", message=message))
    elif quickened:
        message = f"Runs sped up {change}, as when a clock is still rising or caches are filling. Raise --warmup."
        cautions.append(Caution(kind="warmup", message=message))
    if (noise := float(np.std(np.concatenate([_without_trend(fifth) for fifth in fifths])))) > NOISE:
        cause = _contention(timings, spare_cpus) or "most likely from interrupts or a changing clock"
        message = f"Runs vary by {noise:.0%}, {cause}. Trust the median, and `palmtop compare` for differences."
        cautions.append(Caution(kind="noise", message=message))
    if not cautions and (crowd := contention_warning(timings.others_cores, spare_cpus)):
        cautions.append(Caution(kind="noise", message=f"{crowd} Measure again when they are idle."))
    return Drift(early_ms=early, sustained_ms=late, flagged=bool(slowed)), cautions


_NO_SENSOR_SHOWS = "most likely because the processor lowered its clock, though no sensor here shows it"


def _groups(feeds: Sequence[Feed], runs: int) -> list[int]:
    """For each feed, which others should take as long: none, or with too few runs for that, those of its shapes."""
    if runs >= MIN_RUNS_A_GROUP * len(feeds):
        return list(range(len(feeds)))
    shapes = [[array.shape for array in feed.values()] for feed in feeds]
    return [shapes.index(shape) for shape in shapes]


def _levelled(seconds: Sequence[float], groups: Sequence[int]) -> np.ndarray:
    """Each run as if all groups took equally long."""
    times, group_of_run = np.array(seconds), np.resize(groups, len(seconds))
    usual = np.empty_like(times)
    for group in set(group_of_run):
        usual[group_of_run == group] = np.median(times[group_of_run == group])
    return np.asarray(times / usual * usual.mean())


def _without_trend(times: np.ndarray) -> np.ndarray:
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
    """A steady load shows in no spread, and yet slows every run."""
    if others_cores - max(spare_cpus, 0) < _CROWDING_CORES:
        return None
    return f"Other programs used {others_cores:.0%} of a core, and so took time from the model's threads."
