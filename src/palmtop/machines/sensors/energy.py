"""Counts joules: by the processor's own counters, by a board's power monitor, or by the battery's drain."""

import re

from palmtop.machines.probe import Facts, beside, matching, number
from palmtop.machines.sensors.battery import Gauge

RAPL = "/sys/class/powercap/intel-rapl:*"  # AMD's processors use this name too.
HWMON = "/sys/class/hwmon/*"
SURVEY = [f"{HWMON}/name", *(f"{RAPL}/{name}" for name in ("name", "energy_uj", "max_energy_range_uj"))]
MONITOR_FILES = ("power*_input", "in[1-3]_input", "in[1-3]_label", "curr[1-3]_input")

# The chips that monitor a power supply. Graphics cards and disks report power too, but only their own.
MONITORS = re.compile(r"ina\d+|ltc29\d+|ltc42\d+|pac19\d+")
# On a Jetson this rail feeds the others.
INPUT_RAIL = re.compile(r".*_IN")


class EnergyMeter:
    """Turns the facts that it lists in `needs` into the joules used so far. The base class cannot: see `why_not`."""

    def __init__(self, source: str = "", why_not: str | None = None) -> None:
        self.source = source
        self.why_not = why_not
        self.needs: list[str] = []

    def joules(self, facts: Facts, seconds: float) -> float | None:
        return None


def shortlist(facts: Facts) -> list[str]:
    """Return the probe queries for the values of the power monitors that the survey found."""
    return [beside(name, file) for name in _monitors(facts) for file in MONITOR_FILES]


def find(facts: Facts, gauge: Gauge, system: str) -> EnergyMeter:
    """Choose the most exact meter that works: RAPL's counters, then a power monitor, then the battery's drain."""
    # The other zones lie inside a package (core, uncore) or around it (psys).
    packages = [path for path in matching(facts, f"{RAPL}/name") if facts[path].startswith("package")]
    counters = [beside(path, "energy_uj") for path in packages]
    if counters and all(number(facts.get(path)) is not None for path in counters):
        return _Counters(facts, counters)
    for name in _monitors(facts):
        if rails := _rails(facts, name):
            return _Monitor(facts[name], rails)
    battery = _Drain(gauge, system) if gauge.needs else None
    if battery and battery.watts(facts):
        return battery
    reasons = [battery.why_not or _no_current(system)] if battery else []
    if counters:
        reasons.append(
            "Only root may read the processor's energy counters. To allow it until the next boot: "
            f"sudo chmod a+r {' '.join(counters)}"
        )
    nothing = "This machine shows no energy sensor (RAPL, a power monitor or a battery). Measure on one that has."
    return EnergyMeter(why_not=" ".join(reasons) or nothing)


class _Counters(EnergyMeter):
    """Reads RAPL's energy counters, which wrap around after some tens of minutes at full power."""

    def __init__(self, facts: Facts, counters: list[str]) -> None:
        super().__init__("RAPL package")
        self.needs = counters
        self._range = {path: number(facts.get(beside(path, "max_energy_range_uj"))) or 2**64 for path in counters}
        self._last: dict[str, float] = {}
        self._microjoules = 0.0

    def joules(self, facts: Facts, seconds: float) -> float | None:
        for path in self.needs:
            count = number(facts.get(path))
            if count is None:
                return None
            self._microjoules += (count - self._last.get(path, count)) % self._range[path]
            self._last[path] = count
        return self._microjoules / 1e6


class _Integrator(EnergyMeter):
    """Adds up power over time, by the trapezium rule."""

    _joules = 0.0
    _last: tuple[float, float] | None = None

    def watts(self, facts: Facts) -> float | None:
        raise NotImplementedError

    def joules(self, facts: Facts, seconds: float) -> float | None:
        watts = self.watts(facts)
        if watts is None:
            return None
        if self._last:
            then, watts_then = self._last
            self._joules += (watts + watts_then) / 2 * (seconds - then)
        self._last = seconds, watts
        return self._joules


class _Monitor(_Integrator):
    """Reads a board's power monitor. Each rail is a list of files whose values multiply to its power in µW."""

    def __init__(self, chip: str, rails: list[list[str]]) -> None:
        super().__init__(f"{chip.upper()} power monitor")
        self._rails = rails
        self.needs = [path for rail in rails for path in rail]

    def watts(self, facts: Facts) -> float | None:
        total = 0.0
        for rail in self._rails:
            microwatts = 1.0
            for path in rail:
                factor = number(facts.get(path))
                if factor is None:
                    return None
                microwatts *= factor
            total += microwatts / 1e6
        return total


def _monitors(facts: Facts) -> list[str]:
    return [name for name in matching(facts, f"{HWMON}/name") if MONITORS.fullmatch(facts[name])]


def _rails(facts: Facts, name: str) -> list[list[str]]:
    if powers := [[path] for path in matching(facts, beside(name, "power*_input")) if facts[path]]:
        return powers
    # The INA3221 has only mV and mA. Its channels above 3 are shunt voltages and sums.
    rails = {n: [beside(name, f"in{n}_input"), beside(name, f"curr{n}_input")] for n in (1, 2, 3)}
    rails = {n: rail for n, rail in rails.items() if all(facts.get(path) for path in rail)}
    inputs = [rail for n, rail in rails.items() if INPUT_RAIL.fullmatch(facts.get(beside(name, f"in{n}_label"), ""))]
    return inputs or list(rails.values())


class _Drain(_Integrator):
    """Integrates the battery's drain. Once a charger has been seen, the total has a gap and so stays unknown."""

    def __init__(self, gauge: Gauge, system: str) -> None:
        super().__init__("battery drain")
        self._gauge = gauge
        self._system = system
        self.needs = gauge.needs

    def watts(self, facts: Facts) -> float | None:
        charge = self._gauge.read(facts)
        if charge.percent is None:
            return None
        if charge.frozen:
            self.why_not = "The phone's battery report is frozen. Run `adb shell dumpsys battery reset`."
        elif charge.plugged:
            self.why_not = "The battery is on a charger, so its current is not what the machine draws. " + (
                "A USB cable charges a phone: connect with wireless adb (`adb pair`, `adb connect`) and unplug it."
                if self._system == "android"
                else "Unplug it."
            )
        return None if self.why_not else charge.watts


def _no_current(system: str) -> str:
    remedy = " Android 15 and later usually do." if system == "android" else ""
    return f"This machine does not report its battery's current.{remedy}"
