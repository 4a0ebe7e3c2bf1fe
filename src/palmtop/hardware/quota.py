"""Reads the CPU quota that Linux's control groups give a process, such as a container's `--cpus` sets."""

import math
from collections.abc import Iterator

from palmtop.hardware.linux import Read


def cpu_quota(read: Read) -> float:
    """Return how many CPUs' worth of time this process may use. It is infinite if there is no quota."""
    return min((_limit(read, folder) for folder in _groups(read)), default=math.inf)


def _groups(read: Read) -> Iterator[str]:
    """Yield the folders of this process's control group and of its ancestors, whose quotas also apply."""
    memberships = (line.split(":", 2) for line in read("/proc/self/cgroup").splitlines())
    paths = {controller: path for _, controllers, path in memberships for controller in controllers.split(",")}
    for line in read("/proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2":
            path = paths.get("", "")
        elif kind == "cgroup" and "cpu" in options.split(","):
            path = paths.get("cpu", "")
        else:
            continue
        # A container often has only its own part of the tree mounted; `root` says which part.
        root, mount_point = mount.split(" ")[3:5]
        below = [part for part in path.removeprefix(root).split("/") if part]
        for depth in range(len(below) + 1):
            yield "/".join([mount_point, *below[:depth]])


def _limit(read: Read, folder: str) -> float:
    """Return one group's quota. cgroup v2 has one file and writes no quota as `max`; v1 has two and writes -1."""
    text = read(f"{folder}/cpu.max")
    if not text:
        text = read(f"{folder}/cpu.cfs_quota_us") + " " + read(f"{folder}/cpu.cfs_period_us")
    match text.split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return math.inf
