"""Reads the CPU's temperature, and whether the CPU is being throttled."""

import re

from palmtop.hardware.linux import CPUS
from palmtop.machines.probe import Facts, beside, matching, number
from palmtop.machines.sensors.energy import HWMON

ZONES = "/sys/class/thermal/thermal_zone*"
COOLERS = "/sys/class/thermal/cooling_device*"
INTEL_EVENTS = f"{CPUS}/cpu0/thermal_throttle/package_throttle_count"
RASPBERRY_FLAGS = "/sys/devices/platform/soc*/*firmware/get_throttled"
ANDROID_STATE = "dumpsys thermalservice"

# A phone has dozens of zones. Some hold a fixed limit, a voltage or, under the bare name `soc`, the state of charge.
CPU_ZONE = re.compile(r"cpu|cluster|core|^(big|mid|little)|x86_pkg|soc[-_]thermal|tsens", re.IGNORECASE)
NOT_A_READING = re.compile(r"trip|limit|lmh|lowf", re.IGNORECASE)
CHIPS = ("coretemp", "k10temp", "zenpower")
CPU_COOLER = re.compile(r"cpufreq|^cpu-cluster|^Processor$")

BELIEVABLE_CELSIUS = (5, 125)
RASPBERRY_SLOWED_NOW = 0b1110
ANDROID_MODERATE = 2


def survey(system: str) -> list[str]:
    """Return the probe queries that reveal which thermal sensors the machine has."""
    files = [f"{ZONES}/type", f"{COOLERS}/type", f"{HWMON}/name", INTEL_EVENTS, RASPBERRY_FLAGS]
    return [*files, ANDROID_STATE] if system == "android" else files


def shortlist(facts: Facts) -> list[str]:
    """Return the probe queries for the values of the CPU's sensors, among those that the survey found."""
    return _thermometers(facts) + _coolers(facts)


class Heat:
    """Picks the sensors worth reading from the survey's `facts`."""

    def __init__(self, facts: Facts) -> None:
        def readable(patterns: list[str]) -> list[str]:
            return [path for pattern in patterns for path in matching(facts, pattern) if facts[path]]

        self._thermometers = readable(_thermometers(facts))
        self._coolers = readable(_coolers(facts))
        self._flags = readable([RASPBERRY_FLAGS])
        self._events = number(facts.get(INTEL_EVENTS))
        self.needs = [*self._thermometers, *self._coolers, *self._flags]
        if self._events is not None:
            self.needs.append(INTEL_EVENTS)
        if _android_throttled(facts) is not None:
            self.needs.append(ANDROID_STATE)

    def celsius(self, facts: Facts) -> float | None:
        from_files = _believable([(number(facts.get(path)) or 0) / 1000 for path in self._thermometers])
        return max(from_files + _android_celsius(facts), default=None)

    def throttled(self, facts: Facts) -> bool | None:
        """Whether the CPU is throttled now, or on Intel, which only counts events, since the last call."""
        cooler_states = (number(facts.get(path)) for path in self._coolers)
        signs = [state > 0 for state in cooler_states if state is not None]
        signs += [bool(int(facts[path], 16) & RASPBERRY_SLOWED_NOW) for path in self._flags if facts.get(path)]
        events = number(facts.get(INTEL_EVENTS))
        if self._events is not None and events is not None:
            signs.append(events > self._events)
            self._events = events
        android = _android_throttled(facts)
        if android is not None:
            signs.append(android)
        return any(signs) if signs else None


def _thermometers(facts: Facts) -> list[str]:
    if _android_celsius(facts):  # Android's service knows which sensors are the CPU's, while a zone's name only hints.
        return []
    zones = [path for path in matching(facts, f"{ZONES}/type") if CPU_ZONE.search(facts[path])]
    files = [beside(path, "temp") for path in zones if not NOT_A_READING.search(facts[path])]
    return files + [beside(path, "temp*_input") for path in matching(facts, f"{HWMON}/name") if facts[path] in CHIPS]


def _coolers(facts: Facts) -> list[str]:
    return [beside(path, "cur_state") for path in matching(facts, f"{COOLERS}/type") if CPU_COOLER.search(facts[path])]


def _believable(temperatures: list[float]) -> list[float]:
    """Drop impossible values. A missing sensor reads 0 or -274, and a voltage mistaken for a temperature about 4."""
    low, high = BELIEVABLE_CELSIUS
    return [celsius for celsius in temperatures if low <= celsius <= high]


def _android_celsius(facts: Facts) -> list[float]:
    """Return the current temperatures of type 0, the CPU. The cached ones listed before them can be 30 °C off."""
    current = facts.get(ANDROID_STATE, "").partition("Current temperatures from HAL:")[2]
    return _believable([float(value) for value in re.findall(r"Temperature\{mValue=(\d+\.\d+), mType=0,", current)])


def _android_throttled(facts: Facts) -> bool | None:
    """Whether the thermal status is at least moderate, or a cooling device of type 2, the CPU's, is active."""
    text = facts.get(ANDROID_STATE, "")
    status = re.search(r"^Thermal Status: (\d+)", text, re.MULTILINE)
    if not status or "HAL Ready: true" not in text:
        return None
    return int(status[1]) >= ANDROID_MODERATE or bool(re.search(r"CoolingDevice\{mValue=[1-9]\d*, mType=2,", text))
