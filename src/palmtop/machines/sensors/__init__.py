"""Reads energy, temperature, battery charge and clock speed, on this machine or on another.

Creating `Sensors` surveys what the machine has. Each reading then asks only for the useful ones, in one round trip.
"""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from palmtop.errors import DeviceError
from palmtop.hardware import host
from palmtop.hardware.linux import CPUS
from palmtop.machines.probe import Probe, number, probe_here
from palmtop.machines.sensors import battery, energy, heat

__all__ = ["Reading", "Sensors", "local_sensors"]


class Reading(NamedTuple):
    """The state of a machine at one moment. A field is None if the machine does not report it."""

    joules: float | None = None
    """The energy used since the `Sensors` were created."""
    celsius: float | None = None
    """The temperature of the hottest CPU sensor."""
    battery_percent: float | None = None
    clock_mhz: float | None = None
    """The highest current clock of the fast cores."""
    throttled: bool | None = None


class Sensors:
    """The sensors behind `probe`. `system` is `linux`, `android` or `darwin`. Any thread may read them.

    If the machine reports only power, it is integrated between readings, so take a few readings every second.
    """

    def __init__(
        self, probe: Probe, system: str, fast_cpus: Sequence[int], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._probe = probe
        self._now = now
        self._lock = threading.Lock()
        clocks = [f"{CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq" for cpu in fast_cpus]
        facts = probe([*battery.survey(system), *energy.SURVEY, *heat.survey(system), *clocks])
        # Values are read only for sensors whose names qualify: reading a disk's or modem's can wake it or take seconds.
        facts = {**facts, **probe([*energy.shortlist(facts), *heat.shortlist(facts)])}
        self._clocks = [path for path in clocks if number(facts.get(path))]
        self._gauge = battery.find(facts)
        self._heat = heat.Heat(facts)
        charge = self._gauge.read(facts)
        self._meter = energy.find(facts, self._gauge, system)
        self._meter.joules(facts, now())
        needs = [*self._gauge.needs, *self._meter.needs, *self._heat.needs, *self._clocks]
        self._needs = list(dict.fromkeys(needs))
        self.battery_joules: float | None = charge.full_joules
        """The energy that a full battery holds."""

    @property
    def source(self) -> str | None:
        """The name of the energy sensor, for a report. None if energy cannot be measured."""
        return None if self._meter.why_not else self._meter.source

    @property
    def why_no_energy(self) -> str | None:
        """Why energy cannot be measured. Ask after the last reading, since a charger can be plugged in at any time."""
        return self._meter.why_not

    def read(self) -> Reading:
        """Take a reading. It is empty if the device is lost, since the model's run there will report that error."""
        with self._lock:
            asked = self._now()
            try:
                facts = self._probe(self._needs) if self._needs else {}
            except DeviceError:
                return Reading()
            khz = max((number(facts.get(path)) or 0 for path in self._clocks), default=0)
            return Reading(
                joules=self._meter.joules(facts, (asked + self._now()) / 2),
                celsius=self._heat.celsius(facts),
                battery_percent=self._gauge.read(facts).percent,
                clock_mhz=khz / 1000 or None,
                throttled=self._heat.throttled(facts),
            )


def local_sensors() -> Sensors:
    """This machine's sensors."""
    return Sensors(probe_here, sys.platform, host().fast_cpus(host().cpus))
