"""Describes the machine that this process runs on, and how many of its CPUs the process may use."""

import os
import sys
from collections.abc import Collection
from functools import cache

from palmtop.hardware import linux, macos
from palmtop.hardware.processor import Cluster, Processor
from palmtop.hardware.quota import cpu_quota


@cache
def host() -> Processor:
    """Describe this machine's processor. If the system does not tell, assume one cluster with small caches."""
    machine = os.uname().machine
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    if sys.platform == "darwin":
        import subprocess

        output = subprocess.run(macos.COMMAND, capture_output=True, text=True, check=False).stdout
        found = macos.describe(output, architecture)
    else:
        found = linux.describe(read_file, architecture)
    return found or Processor(architecture, architecture, (Cluster(architecture, tuple(range(os.cpu_count() or 1))),))


def default_threads() -> int:
    """How many fast cores this process may use."""
    allowed = _allowed_cpus()
    # Some containers renumber the CPUs in /proc, so that none of the allowed ones is described.
    return _within_quota(len(host().fast_cpus(allowed) or allowed))


def usable_cpus() -> int:
    """How many CPUs this process may use, slow cores and second hardware threads included."""
    return _within_quota(len(_allowed_cpus()))


def read_file(path: str) -> str:
    """Return the file's text, or "" if it is missing or unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _allowed_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else host().cpus


def _within_quota(cpus: int) -> int:
    """Cap `cpus` at the CPU quota, rounded down: threads that exceed a quota are all stopped until its next period."""
    return max(1, int(min(cpus, cpu_quota(read_file))))
