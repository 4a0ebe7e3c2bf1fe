"""Every capture, served by a stand-in phone and read through the real adb."""

import json

import pytest
from stand_ins.phone import CAPTURES

from palmtop import hardware
from palmtop.errors import DeviceError
from palmtop.hardware import chips
from palmtop.machines.description import describe
from palmtop.machines.link import connect

pytestmark = [pytest.mark.shared, pytest.mark.slow]

# Where expected.json gives the name on the box, the files hold only these.
TITLES = {
    "galaxy-s9-snapdragon": "Samsung SM-G960U",
    "galaxy-s9-exynos": "Samsung SM-G960F",
    "huawei-mate-20": "Huawei HMA-L29",
    "meizu-pro-7-plus": "Meizu PRO 7 Plus",
    "moto-g5": "Motorola Moto G (5)",
    "raspberry-pi-5": "Raspberry Pi 5 Model B Rev 1.0",
}


def read(phone):
    with connect(phone.device) as link:
        return describe(link)


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in CAPTURES.glob("*/cpuinfo.txt") if path.parent.name != "licences")
)
def test_every_field(plug_in, name):
    expected = json.loads((CAPTURES / "expected.json").read_text())[name]
    found = read(plug_in(name))
    processor = found.processor
    assert (processor.architecture, found.api_level) == (expected["arch"], expected["android_api"])
    assert len(processor.cpus) == expected["cpu_count"]
    assert list(found.online) == (expected["online"] or list(processor.cpus))
    for ours, theirs in zip(sorted(processor.clusters, key=lambda c: c.cpus), expected["clusters"], strict=True):
        assert (list(ours.cpus), ours.name, ours.max_khz) == (theirs["cpus"], theirs["core"], theirs["max_khz"] or 0)
        assert ours.design == (int(theirs["implementer"], 16), int(theirs["part"], 16), theirs["variant"])
        if kib := theirs["cache_kib"]:
            assert ours.caches[:3] == tuple(1024 * kib.get(level, 0) for level in ("l1d", "l2", "l3"))
    reported = chips.reported_features((CAPTURES / name / "cpuinfo.txt").read_text())
    assert list(reported) == expected["features_reported"]
    assert set(found.features) == {*reported, *expected["features_unreported"]} - set(expected["features_false"])
    if found.system == "android":
        assert (found.title, found.chip) == (TITLES.get(name, expected["device"]), expected["soc"])
    else:  # These captures are /proc/cpuinfo alone, which does not name the chip.
        assert (found.model, found.chip) == (TITLES.get(name), None)


def test_memory_graphics_and_a_shell_kept_off_some_cores(plug_in):
    phone = plug_in("pixel-8")
    phone.write("/proc/self/status", "Name:\tcat\nCpus_allowed_list:\t0-6\n")
    found = read(phone)
    assert (found.release, found.abi, found.memory_bytes) == ("Android 14", "arm64-v8a", 7680000 * 1024)
    assert (found.vulkan, found.opengl_es, found.fast_cpus) == ("1.3", "3.2", (4, 5, 6))


@pytest.mark.parametrize(
    ("name", "compatible", "chip"),
    [
        ("raspberry-pi-5", "raspberrypi,5-model-b\0brcm,bcm2712\0", "Broadcom BCM2712"),
        ("rk3588", "radxa,rock-5b\0rockchip,rk3588\0", "Rockchip RK3588"),
        ("jetson-orin-nx", "nvidia,p3767-0001\0nvidia,tegra234\0", "NVIDIA Orin"),
    ],
)
def test_a_device_tree_names_the_board_and_its_chip(plug_in, name, compatible, chip):
    phone = plug_in(name)
    phone.write("/proc/device-tree/compatible", compatible)
    phone.write("/proc/device-tree/model", "A board\0")
    found = read(phone)
    assert (found.title, found.chip) == ("A board", chip)


def test_32_bit_programs_on_a_64_bit_kernel(plug_in):
    phone = plug_in("raspberry-pi-5")
    phone.answer("getconf LONG_BIT", "32\n")
    assert read(phone).processor.architecture == "arm"


def test_another_system(plug_in):
    phone = plug_in("rk3588")
    phone.answer("uname -sm", "Darwin arm64\n")
    with pytest.raises(DeviceError, match=r"runs Darwin. A device must run Android or Linux"):
        read(phone)


def test_this_machine_through_ssh(board):
    found = read(board)
    assert (found.system, found.abi, found.processor) == ("linux", "glibc", hardware.host())
