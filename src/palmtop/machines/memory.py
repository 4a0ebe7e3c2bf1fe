"""Reads a process's resident memory and its peak, as the operating system counts them."""

import resource
import sys
from pathlib import Path

from palmtop.hardware.local import read_file

MB = 2**20


def peak_mb() -> float | None:
    """Return the peak resident memory since the program started or `reset_peak` succeeded, or None if unknown."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MB
    # Linux's `ru_maxrss` survives exec, so it would start at the size of the process that started this one.
    return _status_mb("VmHWM:")


def resident_mb() -> float | None:
    return _status_mb("VmRSS:")


def others_mb(process: int) -> tuple[float, float] | None:
    """Return another process's resident memory and its peak. None if it has ended or the system does not report it."""
    resident, peak = (_status_mb(field, process) for field in ("VmRSS:", "VmHWM:"))
    return None if resident is None or peak is None else (resident, peak)


def mapped_mb(suffix: str) -> float | None:
    """Return the resident size of the mapped files whose names end in `suffix`, or None if none is found."""
    sizes = []
    is_match = False
    for line in read_file("/proc/self/smaps").splitlines():
        if not line.partition(" ")[0].endswith(":"):  # A mapping's heading: see proc_pid_smaps(5).
            is_match = line.endswith(suffix)
        elif is_match and line.startswith("Rss:"):
            sizes.append(int(line.split()[1]) / 1024)
    return sum(sizes) if sizes else None


def reset_peak(process: int | str = "self") -> bool:
    """Reset the peak to the current resident memory, and return whether the system allowed it."""
    try:
        Path(f"/proc/{process}/clear_refs").write_text("5")  # See proc_pid_clear_refs(5).
    except OSError:
        return False
    return True


def _status_mb(field: str, process: int | str = "self") -> float | None:
    lines = read_file(f"/proc/{process}/status").splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), None)
