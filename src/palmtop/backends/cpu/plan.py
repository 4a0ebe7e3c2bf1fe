"""A model as a list of kernel calls over buffers."""

from __future__ import annotations

from dataclasses import dataclass, field

from palmtop.backends.cpu.kernels.base import Kernel
from palmtop.backends.lowering.buffers import View, Weights
from palmtop.graph import Node


@dataclass(frozen=True)
class Step:
    """`overwritable` are operands that the kernel reads only at the place where it then writes its first result."""

    node: Node  # that it computes, or prepares an operand for
    kernel: Kernel
    operands: tuple[View, ...]
    overwritable: tuple[View, ...] = ()
    inner: tuple[Step, ...] = ()  # what the kernel runs on each band of an image


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    weights: Weights = field(default_factory=Weights)
    lookups: list[tuple[str, str]] = field(default_factory=list)  # by fault number from 1: the indices, the table
