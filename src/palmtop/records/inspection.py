"""The record that `inspect` returns and saves. Sizes are in bytes. The figures are counted, and none is timed."""

from typing import Literal

from pydantic import BaseModel

from palmtop.backends.accelerators import Accelerator
from palmtop.backends.explanation import OpPlan
from palmtop.records.devices import CacheSizes
from palmtop.records.profile import LiveTensor, Machine


class InspectedTensor(BaseModel, frozen=True):
    """One input or output of the model."""

    name: str
    dtype: str
    declared_shape: tuple[int | str, ...]
    shape: tuple[int, ...]
    """The shape at the sizes that the user asked for."""
    default: int | None = None
    """The value that fills this input if the caller leaves it out."""


class InspectedOp(BaseModel, frozen=True):
    name: str
    kind: str
    shape: tuple[int, ...]
    operations: int
    """The number of arithmetic operations. A multiply-add counts as two."""
    bytes: int
    """The size of the operands and the result in the model's own types, each counted once. It is 0 for a view."""


class InspectedPlan(BaseModel, frozen=True):
    """How the backend would lay the model out in memory and tile it for the caches."""

    weight_bytes: int
    """The size of the weights once the backend has packed them."""
    arena_bytes: int
    largest_tensors: list[LiveTensor]
    caches: CacheSizes
    steps: list[OpPlan]


class BackendSupport(BaseModel, frozen=True):
    """Whether one backend can run the model."""

    backend: str
    refusals: list[str] | None
    """One line for each kind of op that the backend does not support. None if the backend could not be asked."""
    obstacle: str | None
    """Why the backend cannot run on the device, or in this precision."""
    accelerators: list[Accelerator] = []
    """Which of the model's ops each of a phone's accelerators supports. Filled in only for the chosen backend."""
    supported: Literal["fully", "partly", "not"] | None = None
    """Set only in a browser. A backend that supports only part of a model cannot run it."""
    facts: dict[str, str] = {}
    """What a browser reports about the backend's ops, types and limits."""


class Inspection(BaseModel, frozen=True, protected_namespaces=()):
    kind: Literal["inspect"] = "inspect"
    schema_version: Literal[1] = 1
    model_name: str
    machine: Machine
    """The machine whose backends were asked."""
    backend: str
    precision: str
    threads: int
    inputs: list[InspectedTensor]
    outputs: list[InspectedTensor]
    parameters: int
    operations: int
    bytes: int
    ops: list[InspectedOp]
    """The ops in execution order, after the passes that all backends share."""
    plan: InspectedPlan | None
    why_no_plan: str | None
    support: list[BackendSupport]
    browser: dict[str, str] = {}
