"""The roofline of a device: its peak arithmetic rate, and the bandwidth of each level of its memory.

This module has the records. A backend says what to measure with a `ProbePlan`, and `probes` does the measuring.
"""

from typing import NamedTuple

from palmtop.backends.settings import Settings
from palmtop.hardware import Caches, Processor

MIN_MEMORY_WORKING_SET = 128 << 20
"""Far larger than any phone's caches, whose sizes often go unreported."""
MAX_MEMORY_WORKING_SET = 512 << 20
"""Small enough to fit in a small machine."""


class MemoryLevel(NamedTuple):
    """A cache, or main memory. Sizes are in bytes, summed over all threads."""

    name: str
    capacity: int | None  # None for main memory
    working_set: int  # the size of the arrays that its bandwidth is measured with


class ProbePlan(NamedTuple):
    """How to measure the hardware that a backend runs on."""

    settings: Settings  # to compile the probe graph with; a third-party engine on the CPU names the cpu backend
    levels: tuple[MemoryLevel, ...]  # nearest first
    seconds: float = 0.003  # the length of one run: long enough that starting it counts for under a hundredth


class Bandwidth(NamedTuple):
    """A `MemoryLevel` with its measured rates, in bytes a second."""

    name: str
    capacity: int | None
    working_set: int
    read: float  # when only reading
    mixed: float  # bytes read plus bytes written, in the fastest of `probes.READ_WRITE_MIXES`

    def min_seconds(self, read: float, written: float) -> float:
        """The shortest time in which this level could move so many bytes."""
        return max(read / self.read, (read + written) / max(self.read, self.mixed))


class HardwareLimits(NamedTuple):
    operations: dict[str, float]  # operations a second on all threads, for each precision that the device has
    bandwidths: tuple[Bandwidth, ...]  # nearest first, and main memory last
    probe_plan: ProbePlan | None = None  # how they were measured, so that they can be measured again

    def bandwidth(self, working_set: float) -> Bandwidth:
        """The level that bounds a step with so many bytes in use. A cache still serves much of twice its size."""
        return next(level for level in self.bandwidths if not level.capacity or working_set <= 2 * level.capacity)


def cpu_probe_plan(threads: int, processor: Processor) -> ProbePlan:
    """The plan for any backend that runs native code on the CPU."""
    return ProbePlan(Settings(threads=threads), cpu_levels(processor.caches, threads))


def cpu_levels(caches: Caches, threads: int) -> tuple[MemoryLevel, ...]:
    """A CPU's levels. Each cache's working set is well inside its own size, and well outside that of the one before."""
    l1 = caches.l1 * threads
    l2 = caches.l2 * threads
    levels = [MemoryLevel("L1", l1, l1 // 2), MemoryLevel("L2", l2, l2 // 2)]
    if caches.l3 >= 4 * l2:
        levels.append(MemoryLevel("L3", caches.l3, max(caches.l3 // 4, 3 * l2)))
    beyond_caches = min(max(8 * (caches.l3 + l2), MIN_MEMORY_WORKING_SET), MAX_MEMORY_WORKING_SET)
    return *levels, MemoryLevel("memory", None, beyond_caches)
