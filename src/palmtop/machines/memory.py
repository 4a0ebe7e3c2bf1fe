"""This process's peak resident memory, as the operating system counts it."""

import resource
import sys
from pathlib import Path

from palmtop.hardware.local import read_file

MB = 2**20


def peak_mb() -> float | None:
    """The most that was resident since the program started or `reset_peak` worked. None if the system does not say."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MB
    # Linux's `ru_maxrss` survives exec, so it would start at the size of the process that started this one.
    return _status_mb("VmHWM:")


def resident_mb() -> float | None:
    return _status_mb("VmRSS:")


def mapped_mb(suffix: str) -> float | None:
    """What is resident of the mapped files whose names end so. None if there are none, or the system does not say."""
    sizes, counts = [], False
    for line in read_file("/proc/self/smaps").splitlines():
        if not line.partition(" ")[0].endswith(":"):  # A mapping's heading: see proc_pid_smaps(5).
            counts = line.endswith(suffix)
        elif counts and line.startswith("Rss:"):
            sizes.append(int(line.split()[1]) / 1024)
    return sum(sizes) if sizes else None


def reset_peak() -> bool:
    """Lower the peak to what is resident now, and say whether that was possible."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # See proc_pid_clear_refs(5).
    except OSError:
        return False
    return True


def _status_mb(field: str) -> float | None:
    lines = read_file("/proc/self/status").splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), None)
