"""The CPU time that Linux's control groups allow a process, as a container's `--cpus` sets it."""

import math
from collections.abc import Iterator

from palmtop.hardware.linux import Read


def cpu_quota(read: Read) -> float:
    """How many CPUs' worth of time this process may use: infinite if there is no limit."""
    return min((_limit(read, folder) for folder in _groups(read)), default=math.inf)


def _groups(read: Read) -> Iterator[str]:
    """The folders of this process's group and of those above it, whose limits bind it too."""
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
    """Version 2 has one file and writes no limit as `max`. Version 1 has two and writes -1."""
    text = read(f"{folder}/cpu.max") or f"{read(f'{folder}/cpu.cfs_quota_us')} {read(f'{folder}/cpu.cfs_period_us')}"
    match text.split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return math.inf
