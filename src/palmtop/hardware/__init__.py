"""Describes a processor's clusters and caches, and decides how many threads this process should run.

A warm start imports this package, so it avoids slow imports: records are named tuples and paths are strings.
"""

from palmtop.hardware.local import default_threads, host, usable_cpus
from palmtop.hardware.processor import CACHE_PROFILES, Caches, Cluster, Processor, Tier

__all__ = ["CACHE_PROFILES", "Caches", "Cluster", "Processor", "Tier", "default_threads", "host", "usable_cpus"]
