"""This process's peak resident memory, as the operating system counts it."""

import resource
import sys
from pathlib import Path

MB = 2**20


def peak_mb() -> float | None:
    """The most that was resident since the program started or `reset_peak` worked. None if the system does not say."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MB
    # Linux's `ru_maxrss` survives exec, so it would start at the size of the process that started this one.
    try:
        status = Path("/proc/self/status").read_bytes().splitlines()
    except OSError:
        return None
    return next((int(line.split()[1]) * 1024 / MB for line in status if line.startswith(b"VmHWM:")), None)


def reset_peak() -> bool:
    """Lower the peak to what is resident now, and say whether that was possible."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # See proc_pid_clear_refs(5).
    except OSError:
        return False
    return True
