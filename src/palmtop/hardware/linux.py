"""Reads a processor from Linux's /proc and /sys, which may be another machine's."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import TypeAlias

from palmtop.hardware.cores import CORES, Core
from palmtop.hardware.processor import KIB, Caches, Cluster, Processor, Tier

Read: TypeAlias = Callable[[str], str]
"""Returns the text of the file at an absolute path, or "" if it is missing or unreadable."""

CPUS = "/sys/devices/system/cpu"

# The scheduler rates the fastest core at 1024. A core of unknown design rated below this counts as a slow one.
EFFICIENCY_CAPACITY = 600


def describe(read: Read, architecture: str) -> Processor | None:
    """Describe the processor whose files `read` returns. Return None if neither /proc nor /sys lists a CPU."""
    blocks = [fields(block) for block in read("/proc/cpuinfo").split("\n\n")]
    listed = {int(block["processor"]): block for block in blocks if "processor" in block}
    present = cpu_list(read(f"{CPUS}/present")) or tuple(listed)
    if not present:
        return None
    intel_efficiency_cpus = cpu_list(read("/sys/devices/cpu_atom/cpus"))

    # An offline CPU may have no files of its own, so it is described by a listed CPU of its frequency domain.
    representative: dict[int, int] = {}
    for cpu in listed:
        if cpu not in representative:
            representative |= dict.fromkeys(cpu_list(read(f"{CPUS}/cpu{cpu}/cpufreq/related_cpus")), cpu)

    groups: dict[tuple[Core, int, tuple[int, int, int] | None], list[int]] = {}
    for cpu in present:
        known = cpu if cpu in listed else representative.get(cpu, cpu)
        block = listed.get(known, {})
        design = _design(block)
        core = _arm_core(read, known, *design[:2]) if design else _other_core(block, cpu in intel_efficiency_cpus)
        max_khz = _number(read(f"{CPUS}/cpu{representative.get(cpu, cpu)}/cpufreq/cpuinfo_max_freq"))
        groups.setdefault((core, max_khz, design), []).append(cpu)

    clusters = [
        Cluster(core.name, tuple(cpus), _caches(read, cpus[0], core.caches), core.tier, max_khz, design)
        for (core, max_khz, design), cpus in groups.items()
    ]
    # With nothing else to go by, later CPUs are usually the faster ones.
    clusters.sort(key=lambda cluster: (cluster.tier, cluster.max_khz, cluster.cpus), reverse=True)
    threads = {cpu_list(read(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list")) for cpu in present}
    siblings = tuple(sorted(group for group in threads if len(group) > 1))
    return Processor(_name(blocks, clusters), architecture, tuple(clusters), siblings)


def fields(text: str) -> dict[str, str]:
    """Parse lines of the form `key : value`."""
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def cpu_list(text: str) -> tuple[int, ...]:
    """Parse a list of CPUs, which the kernel writes either as `0-2,8` or as `0 1 2 8`."""
    spans = (span.partition("-") for span in text.replace(",", " ").split())
    return tuple(cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1))


def _number(text: str) -> int:
    """Parse a whole number. Return 0 for a missing file, and for the `<unknown>` that some drivers write."""
    return int(text) if text.strip().isdigit() else 0


def _design(block: Mapping[str, str]) -> tuple[int, int, int] | None:
    if "CPU part" not in block:
        return None
    implementer, part, variant = (int(block.get(f"CPU {key}", "0"), 16) for key in ("implementer", "part", "variant"))
    return implementer, part, variant


def _arm_core(read: Read, cpu: int, implementer: int, part: int) -> Core:
    if known := CORES.get((implementer, part)):
        return known
    slow = 0 < _number(read(f"{CPUS}/cpu{cpu}/cpu_capacity")) < EFFICIENCY_CAPACITY
    return Core(f"Arm core {implementer:#x}:{part:#x}", Tier.EFFICIENCY if slow else Tier.PERFORMANCE)


def _other_core(block: Mapping[str, str], slow: bool) -> Core:
    """Describe a core that is not Arm's. One with no block in /proc/cpuinfo is offline, so must not count as fast."""
    return Core(block.get("model name", "unknown core"), Tier.EFFICIENCY if slow or not block else Tier.PERFORMANCE)


def _caches(read: Read, cpu: int, caches: Caches) -> Caches:
    """Return `caches`, with each size replaced by the kernel's figure if it reports one."""
    for index in count():
        folder = f"{CPUS}/cpu{cpu}/cache/index{index}"
        level = _number(read(f"{folder}/level"))
        if not level:
            break
        if level > 3 or read(f"{folder}/type").strip() == "Instruction":
            continue
        found = {f"l{level}": _number(read(f"{folder}/size").strip().removesuffix("K")) * KIB}
        if level == 1:
            found["line"] = _number(read(f"{folder}/coherency_line_size"))
            found["l1_ways"] = _number(read(f"{folder}/ways_of_associativity"))
        caches = caches._replace(**{field: value for field, value in found.items() if value})
    return caches


def _name(blocks: list[dict[str, str]], clusters: list[Cluster]) -> str:
    """Name the processor. On Arm `model name` is useless, and on a Raspberry Pi only `Model` is right."""
    named = {key: value for block in blocks for key, value in block.items()}
    if "CPU part" not in named:
        return clusters[0].name
    cores = " + ".join(f"{len(cluster.cpus)}x {cluster.name}" for cluster in clusters)
    return named.get("Model") or named.get("Hardware") or cores
