"""Energy, heat, charge and clock speed, on this machine or on another.

Opening surveys the sensors. A reading then asks only for those that proved useful, in one round trip.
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
    """The state of a machine at one moment. What it does not reveal is None."""

    joules: float | None = None
    """Used since the sensors were opened."""
    celsius: float | None = None
    """Of the hottest CPU sensor."""
    battery_percent: float | None = None
    clock_mhz: float | None = None
    """Of the fast core that runs fastest now."""
    throttled: bool | None = None


class Sensors:
    """The sensors behind `probe`. `system` is `linux`, `android` or `darwin`. Any thread may read them.

    Where only power can be sensed, it is integrated between readings, so take a few every second.
    """

    def __init__(
        self, probe: Probe, system: str, fast_cpus: Sequence[int], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._probe, self._now, self._lock = probe, now, threading.Lock()
        clocks = [f"{CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq" for cpu in fast_cpus]
        facts = probe([*battery.survey(system), *energy.SURVEY, *heat.survey(system), *clocks])
        # Names come before values, since reading a disk's or a modem's sensor can wake it or take seconds.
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
        """What a full battery holds."""

    @property
    def source(self) -> str | None:
        """What measures energy, in words for a report."""
        return None if self._meter.why_not else self._meter.source

    @property
    def why_no_energy(self) -> str | None:
        """The reason and the remedy. Ask after the last reading, since a charger can be plugged in at any time."""
        return self._meter.why_not

    def read(self) -> Reading:
        """A device that has gone gives an empty reading: the run on it reports the fault."""
        with self._lock:
            asked = self._now()
            try:
                facts = self._probe(self._needs) if self._needs else {}
            except DeviceError:
                return Reading()
            khz = max((number(facts.get(path)) or 0 for path in self._clocks), default=0)
            return Reading(
                self._meter.joules(facts, (asked + self._now()) / 2),
                self._heat.celsius(facts),
                self._gauge.read(facts).percent,
                khz / 1000 or None,
                self._heat.throttled(facts),
            )


def local_sensors() -> Sensors:
    """This machine's sensors."""
    return Sensors(probe_here, sys.platform, host().fast_cpus(host().cpus))
