"""Clusters and caches as data, and how many threads this process should run.

A warm start pays for every import here, which is why the records are named tuples and paths are strings.
"""

from palmtop.hardware.local import default_threads, host, usable_cpus
from palmtop.hardware.processor import CACHE_PROFILES, Caches, Cluster, Processor, Tier

__all__ = ["CACHE_PROFILES", "Caches", "Cluster", "Processor", "Tier", "default_threads", "host", "usable_cpus"]
