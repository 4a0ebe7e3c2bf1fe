"""Whether the latency held steady, and the likely cause if it did not."""

import numpy as np

from palmtop.machines.sensors import Reading
from palmtop.profiling.report import Caution, Drift
from palmtop.profiling.timings import Timings

LEAST_RUNS, LEAST_RUNS_A_FEED = 20, 4
DRIFT = 1.10
NOISE = 0.10  # the standard deviation, as a share of the mean, once the drift is taken out
_HEATING_CELSIUS, _SLOWER_CLOCK, _BUSY_CORES = 3, 0.95, 0.15


def judge_stability(
    timings: Timings, before: Reading, after: Reading, spare_cpus: int, gaps: dict[str, str]
) -> tuple[Drift | None, list[Caution]]:
    """The readings are from the start and the end of the timed runs."""
    if len(timings.seconds) < (least := max(LEAST_RUNS, LEAST_RUNS_A_FEED * timings.feeds)):
        gaps["drift"] = f"it takes {least} runs to tell"
        return None, []
    fifths = np.array_split(1000 * timings.levelled, 5)
    (early_low, early, early_high), (late_low, late, late_high) = (
        np.percentile(fifth, (25, 50, 75)) for fifth in (fifths[0], fifths[-1])
    )
    slowed, quickened = late > DRIFT * early and late_low > early_high, early > DRIFT * late and early_low > late_high
    change = f"from {early:.3g} ms to {late:.3g} ms"
    cautions = []
    if slowed:
        cause = _heat(before, after) or _contention(timings, spare_cpus) or _NO_SENSOR_SHOWS
        message = f"Runs slowed {change}, {cause}. Expect the sustained figure in long use."
        cautions.append(Caution(kind="drift", message=message))
    elif quickened:
        message = f"Runs sped up {change}, as when a clock is still rising or caches are filling. Raise --warmup."
        cautions.append(Caution(kind="warmup", message=message))
    if (noise := float(np.std(np.concatenate([_without_trend(fifth) for fifth in fifths])))) > NOISE:
        cause = _contention(timings, spare_cpus) or "most likely from interrupts or a changing clock"
        message = f"Runs vary by {noise:.0%}, {cause}. Trust the median, and `palmtop compare` for differences."
        cautions.append(Caution(kind="noise", message=message))
    return Drift(early_ms=early, sustained_ms=late, flagged=bool(slowed)), cautions


_NO_SENSOR_SHOWS = "most likely because the processor lowered its clock, though no sensor here shows it"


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
    others = (timings.last.others_cpu_seconds or 0) / timings.elapsed if timings.last else 0
    if others > _BUSY_CORES and timings.elapsed > 0.2:  # The kernel counts in hundredths of a second.
        return f"while other programs used {others:.0%} of a core"
    return None
