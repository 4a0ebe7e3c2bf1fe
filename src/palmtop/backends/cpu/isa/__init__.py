"""Instruction sets, described as data in one file for each architecture."""

from collections.abc import Set

from palmtop.backends.cpu.isa import arm, x86
from palmtop.backends.cpu.isa.description import Dot, Isa
from palmtop.errors import SettingsError, UnsupportedError

__all__ = ["ISAS", "Dot", "Isa", "best_isa", "isas_of"]

ISAS = {isa.name: isa for isa in (*x86.ISAS, *arm.ISAS)}
"""Slowest first within each architecture."""


def isas_of(architecture: str) -> list[Isa]:
    return [isa for isa in ISAS.values() if isa.architecture.name == architecture]


def best_isa(architecture: str, features: Set[str], cap: str = "") -> Isa:
    """The fastest instruction set that the features allow, up to the one named `cap`."""
    names = [isa.name for isa in isas_of(architecture)]
    if cap and cap not in names:
        raise SettingsError(f"PALMTOP_ISA is {cap!r}. On this processor it can be: {', '.join(names)}.")
    for name in reversed(names[: names.index(cap) + 1] if cap else names):
        if ISAS[name].features <= features:
            return ISAS[name]
    raise UnsupportedError("The cpu backend needs a 64-bit Arm processor, or an x86-64 one with SSE4.2.")
