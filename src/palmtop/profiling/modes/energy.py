"""Measures the energy that a model uses beyond idle. This process reads the sensors while another runs the model."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from palmtop.inputs.workload import evenly_spaced
from palmtop.machines.sensors import Reading, Sensors
from palmtop.profiling.timings import Timings
from palmtop.records.profile import Energy, SensorSample

DEFAULT_SECONDS = 10.0
IDLE_SHARE = 0.3  # Idle power is measured for this fraction of the time under load.
READING_SECONDS = 0.2
MAX_SAMPLES = 1000


class TimedReading(NamedTuple):
    at: float  # on the monotonic clock
    reading: Reading


class SensorLog:
    """The sensor readings taken while the device was idle, and while it ran the model."""

    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors
        self.idle: list[TimedReading] = []
        self.busy: list[TimedReading] = []

    def record_idle(self, seconds: float) -> None:
        """Record the idle power before a run of `seconds`, if the device can sense power."""
        if not self.sensors.why_no_energy:
            with self._logging(self.idle):
                time.sleep(IDLE_SHARE * seconds)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keep adding readings to `busy`, on another thread, until the block ends."""
        with self._logging(self.busy):
            yield

    def read(self, log: list[TimedReading] | None = None) -> None:
        reading = self.sensors.read()
        (self.busy if log is None else log).append(TimedReading(time.monotonic(), reading))

    def during(self, timings: Timings) -> list[TimedReading]:
        """Return the readings that fall within the timed runs."""
        return [entry for entry in self.busy if 0 <= entry.at - timings.origin <= timings.elapsed]

    @contextmanager
    def _logging(self, log: list[TimedReading]) -> Iterator[None]:
        def keep_reading() -> None:
            while not done.wait(READING_SECONDS):
                self.read(log)

        done = threading.Event()
        reader = threading.Thread(target=keep_reading, daemon=True)
        reader.start()
        try:
            yield
        finally:
            done.set()
            reader.join()


def account_for_energy(timings: Timings, log: SensorLog, gaps: dict[str, str]) -> Energy:
    assert timings.last
    sensors = log.sensors
    busy = log.during(timings)
    watts, idle = (None, None) if sensors.why_no_energy else (_watts(busy), _watts(log.idle))
    above_idle = watts - idle if watts and idle and watts > idle else None
    temperatures = [entry.reading.celsius for entry in busy if entry.reading.celsius is not None]
    no_power = sensors.why_no_energy or "the sensor's energy counter did not change. Raise --duration"
    gaps |= {
        **dict.fromkeys(("energy.source", "energy.watts", "energy.idle_watts"), no_power),
        "energy.joules_per_inference": "power did not rise above idle" if watts and idle else no_power,
        "energy.battery_percent_per_hour": "the device reports no battery capacity" if watts else no_power,
        **dict.fromkeys(("energy.start_celsius", "energy.peak_celsius"), "there is no temperature sensor to read"),
    }
    runs = len(timings.seconds)
    cpu_seconds = timings.last.cpu_seconds
    battery_drain = 100 * 3600 * watts / sensors.battery_joules if watts and sensors.battery_joules else None
    return Energy(
        source=sensors.source,
        cpu_ms_per_inference=None if cpu_seconds is None else 1000 * cpu_seconds / runs,
        joules_per_inference=None if above_idle is None else above_idle * timings.elapsed / runs,
        watts=watts,
        idle_watts=idle,
        start_celsius=temperatures[0] if temperatures else None,
        peak_celsius=max(temperatures, default=None),
        battery_percent_per_hour=battery_drain,
        samples=[
            SensorSample(
                at_ms=1000 * (now.at - timings.origin),
                watts=_watts((before, now)) if watts else None,
                celsius=now.reading.celsius,
                clock_mhz=now.reading.clock_mhz,
            )
            for entries in (log.idle, busy)
            for before, now in pairwise(evenly_spaced(entries, MAX_SAMPLES))
            if now.reading != Reading()
        ],
    )


def _watts(entries: Sequence[TimedReading]) -> float | None:
    """Return the mean power between the first and last readings, or None if the energy counter did not change."""
    counts = [(at, reading.joules) for at, reading in entries if reading.joules is not None]
    if len(counts) < 2:
        return None
    (start, first), (end, last) = counts[0], counts[-1]
    return (last - first) / (end - start) or None
