"""Detection on this machine, and on model-written descriptions of others."""

import os
import platform

import psutil
import pytest

from palmtop import hardware
from palmtop.hardware import Caches, linux, local, macos
from palmtop.hardware.linux import CPUS

VERSION_1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
VERSION_2 = "46 36 0:42 {} /sys/fs/cgroup rw,relatime - cgroup2 cgroup2 rw\n"


def x86(count):
    return {"/proc/cpuinfo": "".join(f"processor\t: {cpu}\nmodel name\t: Some CPU\n\n" for cpu in range(count))}


def arm(*parts):
    blocks = (f"processor : {cpu}\nCPU implementer : 0x41\nCPU part : {part:#x}\n\n" for cpu, part in enumerate(parts))
    return {"/proc/cpuinfo": "".join(blocks)}


def version_1(quota, path="/", root="/"):
    return {
        "/proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{path}\n0::/\n",
        "/proc/self/mountinfo": VERSION_1.format(root),
        "/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": f"{quota}\n",
        "/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }


def version_2(limits, path="/", root="/"):
    files = {f"/sys/fs/cgroup{folder}/cpu.max": f"{quota} 100000\n" for folder, quota in limits.items()}
    return files | {"/proc/self/cgroup": f"0::{path}\n", "/proc/self/mountinfo": VERSION_2.format(root)}


@pytest.fixture
def threads_on(monkeypatch):
    """`default_threads()` and `usable_cpus()` on a Linux machine with these files."""

    def threads(files, allowed):
        monkeypatch.setattr(local, "read_file", lambda path: files.get(path, ""))
        monkeypatch.setattr(local, "host", lambda: linux.describe(local.read_file, "any"))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        return hardware.default_threads(), hardware.usable_cpus()

    return threads


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        (version_1(-1), 64),
        (version_1(200000), 2),
        (version_1(200000, "/docker/abc", root="/docker/abc"), 2),
        (version_2({"": "max"}), 64),
        (version_2({"": 200000}), 2),
        (version_2({"": 250000}), 2),
        (version_2({"": 10000}), 1),
        (version_2({"/pod": 200000, "/pod/app": "max", "/other": 100000}, "/pod/app"), 2),
        (version_2({"": 800000, "/app": 200000}, "/pod/app", root="/pod"), 2),
    ],
)
def test_a_containers_quota(threads_on, files, threads):
    assert threads_on(x86(64) | files, range(64)) == (threads, threads)


def test_affinity(threads_on):
    assert threads_on(x86(64), {10, 11}) == (2, 2)
    assert threads_on(x86(2), {10, 11}) == (2, 2)


def test_one_prime_three_big_and_four_little_cores(threads_on):
    assert threads_on(arm(*[0xD05] * 4, *[0xD41] * 3, 0xD44), range(8)) == (4, 8)


def test_unknown_designs_are_judged_by_capacity(threads_on):
    capacities = {f"{CPUS}/cpu{cpu}/cpu_capacity": f"{n}\n" for cpu, n in enumerate([300, 300, 800, 800, 1024])}
    assert threads_on(arm(0xF01, 0xF01, 0xF02, 0xF02, 0xF03) | capacities, range(5)) == (3, 5)


def test_hardware_threads_and_intels_efficiency_cores(threads_on):
    pairs = {f"{CPUS}/cpu{cpu}/topology/thread_siblings_list": f"{cpu & ~1}-{cpu | 1}\n" for cpu in range(8)}
    files = x86(16) | pairs | {"/sys/devices/cpu_atom/cpus": "8-15\n"}
    assert threads_on(files, range(16)) == (4, 16)
    assert threads_on(files, {1, 2, 3}) == (2, 3)


def test_apple_silicon():
    output = """hw.physicalcpu: 10
hw.cachelinesize: 128
hw.l1dcachesize: 65536
hw.nperflevels: 2
hw.perflevel0.name: Performance
hw.perflevel0.physicalcpu: 4
hw.perflevel0.logicalcpu: 4
hw.perflevel0.l1dcachesize: 131072
hw.perflevel0.l2cachesize: 16777216
hw.perflevel1.name: Efficiency
hw.perflevel1.physicalcpu: 6
hw.perflevel1.logicalcpu: 6
machdep.cpu.brand_string: Apple M4
"""
    mac = macos.describe(output, "aarch64")
    assert (mac.name, len(mac.cpus), len(mac.fast_cpus(mac.cpus))) == ("Apple M4", 10, 4)
    assert mac.caches == Caches(l1=128 << 10, l2=16 << 20, line=128)


def test_an_intel_mac():
    mac = macos.describe("hw.physicalcpu: 4\nhw.logicalcpu: 8\nhw.l3cachesize: 8388608\n", "x86_64")
    assert (len(mac.cpus), len(mac.fast_cpus(mac.cpus)), mac.caches.l3) == (8, 4, 8 << 20)


def test_a_system_that_describes_nothing(monkeypatch):
    monkeypatch.setattr(local, "read_file", lambda path: "")
    monkeypatch.setattr(local.sys, "platform", "other")
    processor = hardware.host.__wrapped__()
    assert (len(processor.cpus), processor.caches) == (os.cpu_count(), Caches())


def test_this_machine():
    processor = hardware.host()
    assert processor.architecture == platform.machine().replace("arm64", "aarch64")
    assert 1 <= hardware.default_threads() <= hardware.usable_cpus() <= psutil.cpu_count() <= len(processor.cpus)
    assert processor.caches.line < processor.caches.l1 < processor.caches.l2
