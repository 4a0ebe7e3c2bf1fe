"""Describes a phone or board by querying it through a `Link`."""

import re
from typing import NamedTuple

from palmtop.errors import DeviceError
from palmtop.hardware import Cluster, Processor, chips, linux
from palmtop.hardware.linux import CPUS, cpu_list, fields
from palmtop.machines.link import Link
from palmtop.machines.probe import Facts, matching, number

CPU_FILES = [
    *(f"{CPUS}/{name}" for name in ("present", "online")),
    *(f"{CPUS}/cpu[0-9]*/{name}" for name in ("cpu_capacity", "topology/thread_siblings_list")),
    *(f"{CPUS}/cpu[0-9]*/cpufreq/{name}" for name in ("related_cpus", "cpuinfo_max_freq")),
    *(
        f"{CPUS}/cpu[0-9]*/cache/index*/{name}"
        for name in ("level", "type", "size", "coherency_line_size", "ways_of_associativity")
    ),
    "/sys/devices/cpu_atom/cpus",
]
KERNEL = "uname -sm"
PROPERTIES = "getprop"
CPUINFO = "cat /proc/cpuinfo"
MEMINFO = "cat /proc/meminfo"
STATUS = "cat /proc/self/status"
ANDROID_FEATURES = "pm list features"
TREE_MODEL = "cat /proc/device-tree/model"
TREE_CHIPS = "cat /proc/device-tree/compatible"
VENDOR = "/sys/class/dmi/id/sys_vendor"
PRODUCT = "/sys/class/dmi/id/product_name"
OS_RELEASE = "cat /etc/os-release"
WORD_BITS = "getconf LONG_BIT"
GLIBC = "getconf GNU_LIBC_VERSION"
MUSL = "/lib/ld-musl-*.so.1"
VULKAN = "timeout 10 vulkaninfo --summary"
OPENGL = "timeout 10 eglinfo"
LINUX_FACTS = [TREE_MODEL, TREE_CHIPS, VENDOR, PRODUCT, OS_RELEASE, WORD_BITS, GLIBC, MUSL, VULKAN, OPENGL]

ANDROID_ARCHITECTURES = {"arm64-v8a": "aarch64", "armeabi-v7a": "arm", "armeabi": "arm"}
THIRTY_TWO_BITS = {"aarch64": "arm", "x86_64": "x86"}
MAKERS = {"LGE": "LG", "HUAWEI": "Huawei", "HONOR": "Honor"}
# The Android properties that can name the chip, the most specific first.
CHIP_PROPERTIES = ("ro.soc.model", "ro.chipname", "ro.hardware.chipname", "ro.mediatek.platform", "ro.board.platform")


class Description(NamedTuple):
    """The system and hardware of a phone or board. A field is None if the device does not report it."""

    system: str
    """`android` or `linux`."""
    release: str | None
    """As in "Android 14" or "Debian GNU/Linux 12 (bookworm)"."""
    api_level: int | None
    abi: str
    """Android's name for the ABI, or on Linux `glibc` or `musl`."""
    maker: str | None
    model: str | None
    chip: str | None
    vulkan: str | None
    opengl_es: str | None
    processor: Processor
    """Its `architecture` is the one that the device's programs use, which can be 32-bit even on 64-bit cores."""
    features: tuple[str, ...] = ()
    """The Arm extensions that every core has."""
    online: tuple[int, ...] = ()
    allowed: tuple[int, ...] = ()
    """The CPUs that a program started through the link may use."""
    memory_bytes: int | None = None

    @property
    def title(self) -> str:
        model = self.model or self.chip or self.processor.name
        repeats = not self.maker or model.lower().startswith(self.maker.lower())
        return model if repeats else f"{self.maker} {model}"

    @property
    def fast_cpus(self) -> tuple[int, ...]:
        """The allowed fast CPUs, or all allowed ones in a container that renumbers them so that none is described."""
        return self.processor.fast_cpus(self.allowed) or self.allowed

    def cpus_for(self, threads: int) -> tuple[int, ...]:
        """Choose CPUs for `threads`: as few of the fastest clusters as suffice, or all CPUs if the fast are too few."""
        cpus: list[int] = []
        for cluster in self.processor.clusters:
            cpus += [cpu for cpu in self.fast_cpus if cpu in cluster.cpus]
            if len(cpus) >= threads:
                return tuple(cpus)
        return self.allowed

    @property
    def details(self) -> dict[str, str]:
        """The known fields, as text for a report."""
        details = {
            "cores": " + ".join(map(_cluster_in_words, self.processor.clusters)),
            "extensions": " ".join(self.features),
            "memory": self.memory_bytes and f"{self.memory_bytes / 2**30:.1f} GB",
            "api_level": self.api_level,
            "abi": self.abi,
            "vulkan": self.vulkan,
            "opengl_es": self.opengl_es,
        }
        return {name: str(value) for name, value in details.items() if value}


def describe(link: Link) -> Description:
    """Query the device, in two round trips."""
    facts = dict(link.probe([KERNEL, PROPERTIES, CPUINFO, MEMINFO, STATUS, *CPU_FILES]))
    kernel, _, machine = facts[KERNEL].strip().partition(" ")
    facts["/proc/cpuinfo"] = facts[CPUINFO]
    processor = linux.describe(lambda path: facts.get(path, ""), machine) if kernel == "Linux" else None
    if not processor:
        raise DeviceError(f"{link.device} runs {kernel or 'an unknown system'}. A device must run Android or Linux.")
    properties = dict(re.findall(r"^\[(.+?)\]: \[(.+)\]$", facts[PROPERTIES], re.MULTILINE))
    if "ro.product.cpu.abi" in properties:
        found = _android(properties, link.probe([ANDROID_FEATURES])[ANDROID_FEATURES], processor)
    else:
        found = _linux({**facts, **link.probe(LINUX_FACTS)}, processor)
    online = cpu_list(facts.get(f"{CPUS}/online", "")) or processor.cpus
    allowed = cpu_list(fields(facts[STATUS]).get("Cpus_allowed_list", "")) or online
    memory_kib = number(fields(facts[MEMINFO]).get("MemTotal", "").removesuffix(" kB"))
    return found._replace(
        features=chips.features(facts[CPUINFO], processor),
        online=online,
        allowed=tuple(cpu for cpu in allowed if cpu in online) or allowed,
        memory_bytes=int(memory_kib) * 1024 if memory_kib else None,
    )


def _android(properties: dict[str, str], features: str, processor: Processor) -> Description:
    abi = properties["ro.product.cpu.abi"]
    maker = properties.get("ro.product.manufacturer", "")
    codes = [properties[name] for name in CHIP_PROPERTIES if name in properties]
    # Vulkan packs a version as 10, 10 and 12 bits, and OpenGL ES as two halves.
    vulkan = int(_first(r"android\.hardware\.vulkan\.version=(\d+)", features) or 0)
    opengl = int(number(properties.get("ro.opengles.version")) or 0)
    return Description(
        system="android",
        release=f"Android {properties.get('ro.build.version.release', '')}".strip(),
        api_level=int(number(properties.get("ro.build.version.sdk")) or 0) or None,
        abi=abi,
        maker=MAKERS.get(maker, maker[:1].upper() + maker[1:]) or None,
        model=properties.get("ro.product.marketname") or properties.get("ro.product.model"),
        chip=chips.name(codes, properties.get("ro.soc.manufacturer")),
        vulkan=f"{vulkan >> 22}.{vulkan >> 12 & 0x3FF}" if vulkan else None,
        opengl_es=f"{opengl >> 16}.{opengl & 0xFFFF}" if opengl else None,
        processor=processor._replace(architecture=ANDROID_ARCHITECTURES.get(abi, abi)),
    )


def _linux(facts: Facts, processor: Processor) -> Description:
    if facts[WORD_BITS].strip() == "32":  # as in Raspberry Pi OS's 32-bit edition, whose kernel is 64-bit
        processor = processor._replace(architecture=THIRTY_TWO_BITS.get(processor.architecture, processor.architecture))
    # The device tree lists the board first and the chip last, each as `vendor,code`.
    vendor, _, code = facts[TREE_CHIPS].strip("\0\n").rpartition("\0")[2].rpartition(",")
    board = facts[TREE_MODEL].strip("\0\n") or fields(facts[CPUINFO]).get("Model")
    release = _first(r'^PRETTY_NAME="?([^"\n]+)', facts[OS_RELEASE])
    return Description(
        system="linux",
        release=release,
        api_level=None,
        abi="musl" if matching(facts, MUSL) and not facts[GLIBC] else "glibc",
        maker=facts.get(VENDOR) or None,
        model=board or facts.get(PRODUCT) or None,
        chip=chips.name([code.upper()], vendor.capitalize()) if code else None,
        vulkan=_first(r"apiVersion\s*=.*?(\d+\.\d+)\.\d+", facts[VULKAN]),
        opengl_es=_first(r"profile version: OpenGL ES (\d+\.\d+)", facts[OPENGL]),
        processor=processor,
    )


def _cluster_in_words(cluster: Cluster) -> str:
    clock = f" at {cluster.max_khz / 1e6:.2f} GHz" if cluster.max_khz else ""
    return f"{len(cluster.cpus)}x {cluster.name}{clock}"


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None
