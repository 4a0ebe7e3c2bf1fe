"""The instruction set that code for this machine is generated in."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from palmtop import hardware
from palmtop.backends.cpu.machine import host_features

if TYPE_CHECKING:
    from palmtop.backends.cpu.isa import Isa


def host_isa() -> Isa:
    """The fastest instruction set that this processor has and `PALMTOP_ISA` allows."""
    from palmtop.backends.cpu.isa import best_isa

    return best_isa(hardware.host().architecture, host_features(), isa_cap())


def isa_cap() -> str:
    """The name of the newest instruction set that the user allows, or "" for any."""
    return os.environ.get("PALMTOP_ISA", "").strip().lower()
