"""How hot the CPU is, and whether it is being slowed down for it."""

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
    files = [f"{ZONES}/type", f"{COOLERS}/type", f"{HWMON}/name", INTEL_EVENTS, RASPBERRY_FLAGS]
    return [*files, ANDROID_STATE] if system == "android" else files


def shortlist(facts: Facts) -> list[str]:
    return _thermometers(facts) + _coolers(facts)


class Heat:
    """Picks the sensors worth reading from the survey's `facts`."""

    def __init__(self, facts: Facts) -> None:
        def readable(patterns: list[str]) -> list[str]:
            return [path for pattern in patterns for path in matching(facts, pattern) if facts[path]]

        self._thermometers, self._coolers = readable(_thermometers(facts)), readable(_coolers(facts))
        self._flags = readable([RASPBERRY_FLAGS])
        self._events = number(facts.get(INTEL_EVENTS))
        self.needs = [*self._thermometers, *self._coolers, *self._flags]
        self.needs += [INTEL_EVENTS] if self._events is not None else []
        self.needs += [ANDROID_STATE] if _android_throttled(facts) is not None else []

    def celsius(self, facts: Facts) -> float | None:
        from_files = _believable([(number(facts.get(path)) or 0) / 1000 for path in self._thermometers])
        return max(from_files + _android_celsius(facts), default=None)

    def throttled(self, facts: Facts) -> bool | None:
        """Intel only counts events, so there it means since the last call."""
        signs = [state > 0 for path in self._coolers if (state := number(facts.get(path))) is not None]
        signs += [bool(int(facts[path], 16) & RASPBERRY_SLOWED_NOW) for path in self._flags if facts.get(path)]
        if self._events is not None and (events := number(facts.get(INTEL_EVENTS))) is not None:
            signs.append(events > self._events)
            self._events = events
        if (android := _android_throttled(facts)) is not None:
            signs.append(android)
        return any(signs) if signs else None


def _thermometers(facts: Facts) -> list[str]:
    if _android_celsius(facts):  # The service knows which sensors are the CPU's, where a zone's name is only a hint.
        return []
    zones = [path for path in matching(facts, f"{ZONES}/type") if CPU_ZONE.search(facts[path])]
    files = [beside(path, "temp") for path in zones if not NOT_A_READING.search(facts[path])]
    return files + [beside(path, "temp*_input") for path in matching(facts, f"{HWMON}/name") if facts[path] in CHIPS]


def _coolers(facts: Facts) -> list[str]:
    return [beside(path, "cur_state") for path in matching(facts, f"{COOLERS}/type") if CPU_COOLER.search(facts[path])]


def _believable(temperatures: list[float]) -> list[float]:
    """A sensor that is not fitted reads 0 or -274, and a voltage taken for a temperature about 4."""
    least, most = BELIEVABLE_CELSIUS
    return [celsius for celsius in temperatures if least <= celsius <= most]


def _android_celsius(facts: Facts) -> list[float]:
    """The cached temperatures that come before these can be 30 °C off. Type 0 is the CPU."""
    current = facts.get(ANDROID_STATE, "").partition("Current temperatures from HAL:")[2]
    return _believable([float(value) for value in re.findall(r"Temperature\{mValue=(\d+\.\d+), mType=0,", current)])


def _android_throttled(facts: Facts) -> bool | None:
    """A cooling device of type 2 limits the CPU. The lightest thermal status does not mean that one does."""
    text = facts.get(ANDROID_STATE, "")
    status = re.search(r"^Thermal Status: (\d+)", text, re.MULTILINE)
    if not status or "HAL Ready: true" not in text:
        return None
    return int(status[1]) >= ANDROID_MODERATE or bool(re.search(r"CoolingDevice\{mValue=[1-9]\d*, mType=2,", text))
