"""The devices behind a backend that only the machine that has them can list, by running a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    from palmtop.backends.settings import Settings
    from palmtop.graph import Graph

Ask: TypeAlias = Callable[["str | Callable[[], Graph]", "Settings"], Mapping[str, str]]
"""Runs a model once on that machine, and gives its details."""


@dataclass(frozen=True)
class Accelerator:
    name: str
    type: str  # npu, gpu, cpu, other or unknown
    version: str
    feature_level: int
    takes: tuple[str, ...]  # the operations that it takes wherever the model has them
    lacks: tuple[str, ...]  # and those that it refuses at least once


@runtime_checkable
class Surveyable(Protocol):
    def accelerators(self, ask: Ask, model: str | None) -> list[Accelerator]:
        """What each takes of this model's operations, or with no model of all that the backend uses."""
