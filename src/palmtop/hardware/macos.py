"""Reads a Mac's processor from `sysctl`."""

from palmtop.hardware.linux import fields
from palmtop.hardware.processor import Caches, Cluster, Processor, Tier

COMMAND = ("/usr/sbin/sysctl", "hw", "machdep.cpu.brand_string")


def describe(output: str, architecture: str) -> Processor | None:
    """Describe the processor from the output of `COMMAND`. macOS gives CPUs no numbers, so they are numbered here."""
    values = fields(output)
    if "hw.physicalcpu" not in values:
        return None
    name = values.get("machdep.cpu.brand_string", architecture)
    # Level 0 is the fastest. Before macOS 12 there are no levels, and the same keys sit directly under `hw`.
    levels = [f"hw.perflevel{level}" for level in range(int(values.get("hw.nperflevels", 0)))] or ["hw"]
    keys = {"l1": "l1dcachesize", "l2": "l2cachesize", "l3": "l3cachesize"}
    clusters = []
    siblings = []
    first = 0
    for level in levels:
        cores = int(values[f"{level}.physicalcpu"])
        threads = int(values[f"{level}.logicalcpu"])
        cpus = tuple(range(first, first + threads))
        first += threads
        sizes = {field: values.get(f"{level}.{key}") for field, key in keys.items()}
        sizes["line"] = values.get("hw.cachelinesize")
        caches = Caches(**{field: int(size) for field, size in sizes.items() if size})
        kind = values.get(f"{level}.name", name)
        clusters.append(Cluster(kind, cpus, caches, Tier.EFFICIENCY if kind == "Efficiency" else Tier.PERFORMANCE))
        if threads > cores:
            siblings += [cpus[core::cores] for core in range(cores)]
    return Processor(name, architecture, tuple(clusters), tuple(siblings))
