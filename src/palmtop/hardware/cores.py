"""Arm core designs, by the implementer and part numbers that the kernel reports.

The numbers follow pytorch/cpuinfo's `src/arm/uarch.c`. Cache sizes are chosen by each chip's maker and most Android
kernels hide them, so the sizes here are cautious guesses, used only when the kernel reports none.
"""

from typing import NamedTuple

from palmtop.hardware.processor import KIB, Caches, Tier


class Core(NamedTuple):
    name: str
    tier: Tier
    caches: Caches = Caches()


def _core(name: str, tier: Tier, l1_kib: int, l2_kib: int) -> Core:
    return Core(name, tier, Caches(l1_kib * KIB, l2_kib * KIB))


ARM = 0x41
HISILICON = 0x48
QUALCOMM = 0x51
SAMSUNG = 0x53

CORES = {
    (ARM, 0xD03): _core("Cortex-A53", Tier.EFFICIENCY, 32, 256),
    (ARM, 0xD04): _core("Cortex-A35", Tier.EFFICIENCY, 32, 256),
    (ARM, 0xD05): _core("Cortex-A55", Tier.EFFICIENCY, 32, 128),
    (ARM, 0xD46): _core("Cortex-A510", Tier.EFFICIENCY, 32, 128),
    (ARM, 0xD80): _core("Cortex-A520", Tier.EFFICIENCY, 32, 128),
    (ARM, 0xD8A): _core("C1-Nano", Tier.EFFICIENCY, 32, 128),
    (ARM, 0xD07): _core("Cortex-A57", Tier.PERFORMANCE, 32, 1024),
    (ARM, 0xD08): _core("Cortex-A72", Tier.PERFORMANCE, 32, 1024),
    (ARM, 0xD09): _core("Cortex-A73", Tier.PERFORMANCE, 32, 512),
    (ARM, 0xD0A): _core("Cortex-A75", Tier.PERFORMANCE, 64, 256),
    (ARM, 0xD0B): _core("Cortex-A76", Tier.PERFORMANCE, 64, 256),
    (ARM, 0xD0D): _core("Cortex-A77", Tier.PERFORMANCE, 64, 256),
    (ARM, 0xD41): _core("Cortex-A78", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD42): _core("Cortex-A78AE", Tier.PERFORMANCE, 64, 256),
    (ARM, 0xD47): _core("Cortex-A710", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD4D): _core("Cortex-A715", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD81): _core("Cortex-A720", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD87): _core("Cortex-A725", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD8B): _core("C1-Pro", Tier.PERFORMANCE, 32, 256),
    (ARM, 0xD44): _core("Cortex-X1", Tier.PRIME, 64, 512),
    (ARM, 0xD48): _core("Cortex-X2", Tier.PRIME, 64, 512),
    (ARM, 0xD4E): _core("Cortex-X3", Tier.PRIME, 64, 512),
    (ARM, 0xD82): _core("Cortex-X4", Tier.PRIME, 64, 512),
    (ARM, 0xD85): _core("Cortex-X925", Tier.PRIME, 64, 2048),
    (ARM, 0xD90): _core("C1-Premium", Tier.PRIME, 64, 512),
    (ARM, 0xD8C): _core("C1-Ultra", Tier.PRIME, 64, 512),
    (QUALCOMM, 0x001): Core("Oryon", Tier.PERFORMANCE),
    (QUALCOMM, 0x002): Core("Oryon", Tier.PERFORMANCE),
    (SAMSUNG, 0x002): Core("Exynos M3", Tier.PERFORMANCE),
}

# Arm's designs under a licensee's own numbers.
CORES |= {
    (HISILICON, 0xD40): CORES[ARM, 0xD0B],
    (QUALCOMM, 0x800): CORES[ARM, 0xD09],
    (QUALCOMM, 0x801): CORES[ARM, 0xD03],
    (QUALCOMM, 0x802): CORES[ARM, 0xD0A],
    (QUALCOMM, 0x803): CORES[ARM, 0xD05],
    (QUALCOMM, 0x804): CORES[ARM, 0xD0B],
    (QUALCOMM, 0x805): CORES[ARM, 0xD05],
}
