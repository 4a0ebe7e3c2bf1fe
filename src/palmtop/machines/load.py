"""Measures how busy this whole machine is."""

import os

from palmtop.hardware.local import read_file

_BUSY_COLUMNS = (1, 2, 3, 6, 7, 8)  # user, nice, system, irq, softirq and steal: see proc_stat(5)


def busy_seconds() -> float | None:
    """Return the CPU time used, or taken by the hypervisor, since boot. None if the system does not report it."""
    ticks = read_file("/proc/stat").partition("\n")[0].split()
    return sum(int(ticks[column]) for column in _BUSY_COLUMNS) / os.sysconf("SC_CLK_TCK") if ticks else None
