"""Reads a battery's charge and drain from Linux's power supplies, Android's battery service or macOS's registry."""

import re
from typing import NamedTuple

from palmtop.hardware.linux import fields
from palmtop.machines.probe import Facts, beside, matching, number

SUPPLIES = "/sys/class/power_supply/*"
ANDROID_STATE = "dumpsys battery"
ANDROID_CURRENT = "cmd battery get -f current_now"  # Android 15 and later
MAC_STATE = "ioreg -rn AppleSmartBattery"

CHANGING = ("status", "capacity", "current_now", "voltage_now", "power_now")
FIXED = ("type", "scope", "charge_full", "energy_full")

# Some phones report mA instead of µA. No phone draws 10 A, and none that is awake draws under 10 mA.
MIN_MICROAMPS = 10_000
# A cell's voltage falls as it empties. Makers rate its energy at about this voltage.
NOMINAL_CELL_VOLTS = 3.85


class Charge(NamedTuple):
    """A battery's state. `watts` flows out of or into the battery, so it is the machine's power only if unplugged."""

    percent: float | None = None
    watts: float | None = None
    plugged: bool = False
    full_joules: float | None = None
    frozen: bool = False
    """Whether Android has been told to report a simulated state, as `dumpsys battery set` does."""


def survey(system: str) -> list[str]:
    """Return the probe queries that reveal which battery interfaces the machine has."""
    if system == "darwin":
        return [MAC_STATE]
    files = [f"{SUPPLIES}/{name}" for name in (*FIXED, *CHANGING, "online")]
    return [*files, ANDROID_STATE, ANDROID_CURRENT] if system == "android" else files


class Gauge:
    """Reads a battery from the facts that it lists in `needs`. The base class stands for a machine with no battery."""

    def __init__(self) -> None:
        self.needs: list[str] = []
        self._in_microamps = False

    def read(self, facts: Facts) -> Charge:
        return Charge()

    def _watts(self, current: float | None, volts: float | None) -> float | None:
        """Return the power. Makers differ in the sign and the unit of `current`, so the unit is inferred."""
        if not current or not volts:
            return None
        self._in_microamps |= abs(current) >= MIN_MICROAMPS
        return abs(current) / (1e6 if self._in_microamps else 1e3) * volts


def find(facts: Facts) -> Gauge:
    """Choose a gauge, preferring one that reports power. Files come first because they are the cheapest to read."""
    gauges: list[Gauge] = [_Supplies(facts), _AndroidService(facts), _MacRegistry()]
    present = [gauge for gauge in gauges if gauge.read(facts).percent is not None]
    return next((gauge for gauge in present if gauge.read(facts).watts), present[-1] if present else Gauge())


class _Supplies(Gauge):
    """Reads /sys/class/power_supply, as the Linux kernel's sysfs-class-power documents it."""

    def __init__(self, facts: Facts) -> None:
        super().__init__()
        # A peripheral such as a wireless mouse has a battery too, with the scope "Device".
        own = [path for path in matching(facts, f"{SUPPLIES}/type") if facts.get(beside(path, "scope")) != "Device"]
        batteries = [path for path in own if facts[path] == "Battery" and facts.get(beside(path, "capacity"))]
        # A phone may list its one battery again for each chip that monitors it. Android uses the one named "battery".
        self._batteries = [path for path in batteries if path.endswith("/battery/type")] or batteries
        self._chargers = [beside(path, "online") for path in own if re.match("Mains|USB|Wireless", facts[path])]
        wanted = [beside(path, name) for path in self._batteries for name in CHANGING] + self._chargers
        self.needs = [path for path in wanted if facts.get(path)]

    def read(self, facts: Facts) -> Charge:
        charges = [self._read_one(facts, path) for path in self._batteries]
        percents = [charge.percent for charge in charges if charge.percent is not None]
        states = {facts.get(beside(path, "status")) for path in self._batteries}
        return Charge(
            percent=sum(percents) / len(percents) if percents else None,
            watts=sum(charge.watts or 0 for charge in charges) or None,
            plugged="Discharging" not in states or any(number(facts.get(path)) for path in self._chargers),
            full_joules=sum(charge.full_joules or 0 for charge in charges) or None,
        )

    def _read_one(self, facts: Facts, path: str) -> Charge:
        def value(name: str) -> float | None:
            return number(facts.get(beside(path, name)))

        volts = (value("voltage_now") or 0) / 1e6
        watts = self._watts(value("current_now"), volts) or abs(value("power_now") or 0) / 1e6
        full_joules = (value("energy_full") or 0) * 3600e-6 or _joules(value("charge_full"), volts)
        return Charge(value("capacity"), watts, full_joules=full_joules)


class _AndroidService(Gauge):
    """Reads Android's BatteryService, which answers even where the shell may not read the files."""

    DISCHARGING = "3"

    def __init__(self, facts: Facts) -> None:
        super().__init__()
        # The current comes first, since asking for it refreshes the state.
        self.needs = [ANDROID_CURRENT, ANDROID_STATE] if number(facts.get(ANDROID_CURRENT)) else [ANDROID_STATE]

    def read(self, facts: Facts) -> Charge:
        text = facts.get(ANDROID_STATE, "")
        state = fields(text)
        level = number(state.get("level"))
        scale = number(state.get("scale"))
        if level is None or not scale or state.get("present") == "false":
            return Charge()
        volts = (number(state.get("voltage")) or 0) / 1e3
        left = number(state.get("Charge counter"))
        full = number(state.get("Maximum capacity")) or (left * scale / level if left and level else None)
        powered = any(key.endswith(" powered") and value == "true" for key, value in state.items())
        return Charge(
            percent=100 * level / scale,
            watts=self._watts(number(facts.get(ANDROID_CURRENT)), volts),
            plugged=powered or state.get("status") != self.DISCHARGING,
            full_joules=_joules(full, volts),
            frozen="UPDATES STOPPED" in text,
        )


class _MacRegistry(Gauge):
    def __init__(self) -> None:
        super().__init__()
        self.needs = [MAC_STATE]

    def read(self, facts: Facts) -> Charge:
        state = dict(re.findall(r'^[ |]*"(\w+)" = (\w+)$', facts.get(MAC_STATE, ""), re.MULTILINE))
        left = number(state.get("CurrentCapacity"))
        full = number(state.get("MaxCapacity"))
        if left is None or not full:
            return Charge()
        volts = int(state.get("Voltage", 0)) / 1e3
        milliamps = int(state.get("InstantAmperage", 0))
        if milliamps >= 2**63:  # A negative current is printed as an unsigned 64-bit number.
            milliamps -= 2**64
        # Apple silicon gives the capacities in percent, and the mAh under another name.
        milliamp_hours = number(state.get("AppleRawMaxCapacity")) or (full if full > 100 else 0)
        return Charge(
            percent=100 * left / full,
            watts=abs(milliamps) / 1e3 * volts or None,
            plugged=state.get("ExternalConnected") == "Yes",
            full_joules=_joules(milliamp_hours * 1e3, volts),
        )


def _joules(microamp_hours: float | None, volts: float) -> float | None:
    """Return the energy in a battery of that capacity. `volts` shows how many cells it has in series."""
    if not microamp_hours or microamp_hours < 100_000:  # No battery is that small: the unit is wrong.
        return None
    return microamp_hours * 3600e-6 * round(volts / NOMINAL_CELL_VOLTS) * NOMINAL_CELL_VOLTS or None
