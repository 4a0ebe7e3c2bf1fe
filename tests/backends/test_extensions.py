"""Python's reading of an Arm processor's extensions. `test_arm` runs the exported C's under qemu."""

from types import SimpleNamespace

import pytest

from palmtop.backends.cpu import extensions
from palmtop.backends.cpu.isa import best_isa

FPHP, ASIMDHP, ASIMDDP, I8MM, BF16 = 1 << 9, 1 << 10, 1 << 20, 1 << 13, 1 << 14  # Linux's asm/hwcap.h


@pytest.mark.parametrize(
    ("hwcap", "hwcap2", "best"),
    [
        (0xFF, 0, "neon"),
        (FPHP | ASIMDDP, 0, "neon"),
        (FPHP | ASIMDHP | ASIMDDP, I8MM, "neon-dotprod"),
        (FPHP | ASIMDHP | ASIMDDP, I8MM | BF16, "neon-i8mm"),
    ],
)
def test_on_linux(hwcap, hwcap2, best, monkeypatch):
    monkeypatch.setattr(extensions, "sys", SimpleNamespace(platform="linux"))
    libc = SimpleNamespace(getauxval=lambda entry: {16: hwcap, 26: hwcap2}[entry.value])
    assert best_isa("aarch64", extensions.on_arm(libc)).name == best


def test_on_a_mac(monkeypatch):
    def sysctlbyname(name, value, *rest):
        value[0] = name in (b"hw.optional.arm.FEAT_FP16", b"hw.optional.arm.FEAT_DotProd")  # as on an M1

    monkeypatch.setattr(extensions, "sys", SimpleNamespace(platform="darwin"))
    assert extensions.on_arm(SimpleNamespace(sysctlbyname=sysctlbyname)) == {"neon", "fullfp16", "dotprod"}
