"""The description of a processor, in a form that does not depend on the operating system."""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

KIB = 1024


class Tier(IntEnum):
    """The kind of a core, which says more about its speed than its clock does."""

    EFFICIENCY = 0
    PERFORMANCE = 1
    PRIME = 2


class Caches(NamedTuple):
    """The data caches that one core sees, in bytes. `l3` is 0 if there is none or its size is unknown.

    The defaults are small, because tiles that underfill a cache lose less speed than tiles that overflow it.
    """

    l1: int = 32 * KIB
    l2: int = 256 * KIB
    l3: int = 0
    line: int = 64
    l1_ways: int = 4


CACHE_PROFILES = {
    "generic": Caches(),
    "android": Caches(l1=32 * KIB, l2=1024 * KIB),
    "ios": Caches(l1=64 * KIB, l2=3072 * KIB, l1_ways=8),
}
"""Typical caches of each platform, to plan for a device that is not attached."""


class Cluster(NamedTuple):
    """The CPUs that share one design and one top frequency, including offline ones. `max_khz` is 0 if unknown."""

    name: str
    cpus: tuple[int, ...]
    caches: Caches = Caches()
    tier: Tier = Tier.PERFORMANCE
    max_khz: int = 0
    design: tuple[int, int, int] | None = None
    """On Arm, the core's implementer, part and variant numbers."""


class Processor(NamedTuple):
    """`clusters` come fastest first. Each of `siblings` lists CPUs that are hardware threads of one core."""

    name: str
    architecture: str
    clusters: tuple[Cluster, ...]
    siblings: tuple[tuple[int, ...], ...] = ()

    @property
    def caches(self) -> Caches:
        return self.clusters[0].caches

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for cluster in self.clusters for cpu in cluster.cpus))

    def fast_cpus(self, allowed: Collection[int]) -> tuple[int, ...]:
        """Return one allowed CPU for each fast core, fastest first.

        A core is fast if it is above the efficiency tier, or if there is no such core, in the fastest cluster. A second
        hardware thread is left out, because it shares the arithmetic units that the first already fills.
        """
        usable = [cluster for cluster in self.clusters if any(cpu in allowed for cpu in cluster.cpus)]
        fast = [cluster for cluster in usable if cluster.tier > Tier.EFFICIENCY] or usable[:1]
        core_of = {cpu: threads[0] for threads in self.siblings for cpu in threads}
        chosen: dict[int, int] = {}
        for cpu in (cpu for cluster in fast for cpu in cluster.cpus if cpu in allowed):
            chosen.setdefault(core_of.get(cpu, cpu), cpu)
        return tuple(chosen.values())
