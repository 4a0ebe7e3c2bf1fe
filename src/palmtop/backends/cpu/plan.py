"""The CPU's plan: a list of calls to its kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from palmtop.backends.cpu.kernels.base import Kernel
from palmtop.backends.lowering.plan import Plan, Step


@dataclass(frozen=True, kw_only=True)
class CpuStep(Step):
    kernel: Kernel
    body: tuple[
        CpuStep, ...
    ] = ()  # the steps that the kernel itself runs, as `DepthFirst` does on each band of an image


CpuPlan: TypeAlias = Plan[CpuStep]
