"""What `Backend.list_accelerators` takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph

RunOnDevice: TypeAlias = Callable[["str | Callable[[], Graph]", "Settings"], Mapping[str, str]]
"""Runs a model (a name, or a function that makes a graph) once on the device, and returns the details of that run."""


@dataclass(frozen=True)
class Accelerator:
    """A processor behind a system API such as NNAPI, as its driver describes it."""

    name: str
    type: str  # npu, gpu, cpu, other or unknown
    version: str
    feature_level: int
    takes: tuple[str, ...]  # the operations that it supports everywhere the model uses them
    lacks: tuple[str, ...]  # the operations that it refuses in at least one place
