"""Detection on the files of real phones and boards."""

import json

import pytest

from palmtop.hardware import linux

pytestmark = pytest.mark.shared

FAST_CPUS = {
    "pixel-8": (8, 4, 5, 6, 7),
    "pixel-2-xl": (4, 5, 6, 7),
    "galaxy-s9-snapdragon": (4, 5, 6, 7),
    "galaxy-s9-exynos": (4, 5, 6, 7),
    "huawei-mate-20": (6, 7, 4, 5),
    "meizu-pro-7-plus": (8,),  # the other big core is offline
    "nexus-5x": (0, 1, 2, 3),  # both big cores are offline
    "moto-g5": (0, 1, 2, 3),  # one design at two frequencies
    "tensor-g1": (6, 7, 4, 5),
    "snapdragon-8-gen-3": (7, 2, 3, 4, 5, 6),
    "snapdragon-8-elite": (6, 7, 0, 1, 2, 3, 4, 5),
    "raspberry-pi-5": (0, 1, 2, 3),
    "rk3588": (4, 5, 6, 7),
    "jetson-orin-nx": (0, 1, 2, 3, 4, 5),
}


@pytest.fixture
def phones(request):
    return request.config.rootpath.parent / "shared" / "phones"


def detect(phones, device):
    """What was detected, and what the capture's own notes say should be."""
    sysfs = phones / device / "sysfs.json"
    files = json.loads(sysfs.read_text()) if sysfs.exists() else {}
    files["/proc/cpuinfo"] = (phones / device / "cpuinfo.txt").read_text()
    expected = json.loads((phones / "expected.json").read_text())[device]
    return linux.describe(lambda path: files.get(path, ""), expected["arch"]), expected


@pytest.mark.parametrize("device", FAST_CPUS)
def test_clusters_and_caches(phones, device):
    processor, expected = detect(phones, device)
    assert len(processor.cpus) == expected["cpu_count"]
    for ours, theirs in zip(sorted(processor.clusters, key=lambda c: c.cpus), expected["clusters"], strict=True):
        assert (list(ours.cpus), ours.name, ours.max_khz) == (theirs["cpus"], theirs["core"], theirs["max_khz"] or 0)
        if kib := theirs["cache_kib"]:
            assert ours.caches[:3] == tuple(1024 * kib.get(level, 0) for level in ("l1d", "l2", "l3"))


@pytest.mark.parametrize("device", FAST_CPUS)
def test_slow_cores_are_left_out(phones, device):
    processor, expected = detect(phones, device)
    assert processor.fast_cpus(expected["online"] or processor.cpus) == FAST_CPUS[device]


def test_a_process_confined_to_slow_cores_uses_them(phones):
    assert detect(phones, "pixel-8")[0].fast_cpus({0, 1, 2}) == (0, 1, 2)


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("raspberry-pi-5", "Raspberry Pi 5 Model B Rev 1.0"),
        ("pixel-2-xl", "Qualcomm Technologies, Inc MSM8998"),
        ("pixel-8", "1x Cortex-X3 + 4x Cortex-A715 + 4x Cortex-A510"),
    ],
)
def test_names(phones, device, name):
    assert detect(phones, device)[0].name == name
