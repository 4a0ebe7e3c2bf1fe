"""Arm chips: the names they are sold under, and the extensions that their cores have."""

import re
from collections.abc import Sequence

from palmtop.hardware.cores import HISILICON, SAMSUNG
from palmtop.hardware.processor import Processor

FEATURE_WORDS = {
    "fp16": {"fphp", "asimdhp"},
    "dotprod": {"asimddp"},
    "fp16fml": {"asimdfhm"},
    "i8mm": {"i8mm"},
    "bf16": {"bf16"},
    "sve": {"sve"},
    "sve2": {"sve2"},
}
"""The words that /proc/cpuinfo lists for each extension."""

# Chips whose Linux kernel lists the wrong extensions, by one of their cores.
# The list follows pytorch/cpuinfo's `src/arm/linux/aarch64-isa.c`.
FALSELY_REPORTED = {(SAMSUNG, 0x002): "fp16"}  # Exynos 9810: only its little cores have it
UNREPORTED = {(HISILICON, 0xD40): "dotprod"}  # Kirin 980

# A chip that is not here is shown by its code.
SNAPDRAGONS = {
    "MSM8937": "430", "MSM8953": "625", "MSM8992": "808", "MSM8994": "810", "MSM8996": "820", "MSM8998": "835",
    "SDM660": "660", "SDM845": "845", "SM6225": "680", "SM6375": "695", "SM7325": "778G", "SM8150": "855",
    "SM8250": "865", "SM8350": "888", "SM8450": "8 Gen 1", "SM8475": "8+ Gen 1", "SM8550": "8 Gen 2",
    "SM8650": "8 Gen 3", "SM8750": "8 Elite",
}  # fmt: skip
MEDIATEKS = {
    "MT6765": "Helio P35", "MT6789": "Helio G99", "MT6799": "Helio X30", "MT6893": "Dimensity 1200",
    "MT6983": "Dimensity 9000", "MT6985": "Dimensity 9200", "MT6989": "Dimensity 9300", "MT6991": "Dimensity 9400",
}  # fmt: skip
NAMES = {
    **{code: f"Qualcomm Snapdragon {name} ({code})" for code, name in SNAPDRAGONS.items()},
    **{code: f"MediaTek {name} ({code})" for code, name in MEDIATEKS.items()},
    "GS101": "Google Tensor G1",
    "GS201": "Google Tensor G2",
    "ZUMA": "Google Tensor G3",
    "ZUMAPRO": "Google Tensor G4",
    "TEGRA194": "NVIDIA Xavier",
    "TEGRA234": "NVIDIA Orin",
}
FAMILIES = {"EXYNOS": "Samsung Exynos ", "KIRIN": "HiSilicon Kirin ", "BCM": "Broadcom BCM"}


def name(codes: Sequence[str], maker: str | None) -> str | None:
    """Return the chip's marketing name. `codes` are the device's own names for its chip, the most specific first."""
    for code in map(str.upper, codes):
        if code in NAMES:
            return NAMES[code]
        match = re.fullmatch(r"([A-Z]+) ?(\d{3,})", code)
        if match and match[1] in FAMILIES:
            return FAMILIES[match[1]] + match[2]
    return f"{maker or ''} {codes[0]}".strip() if codes else None


def reported_features(cpuinfo: str) -> tuple[str, ...]:
    """Return the extensions that the Linux kernel lists for every core."""
    lists = [set(words.split()) for words in re.findall(r"^Features\s*:(.*)$", cpuinfo, re.MULTILINE)]
    return tuple(name for name, words in FEATURE_WORDS.items() if lists and all(words <= found for found in lists))


def features(cpuinfo: str, processor: Processor) -> tuple[str, ...]:
    """Return the extensions that every core really has, correcting the kernels that are known to be wrong."""
    cores = [cluster.design[:2] for cluster in processor.clusters if cluster.design]
    found = {*reported_features(cpuinfo), *map(UNREPORTED.get, cores)} - set(map(FALSELY_REPORTED.get, cores))
    return tuple(name for name in FEATURE_WORDS if name in found)
