"""What `inspect` and `devices` return and save. Sizes are in bytes, and nothing in them was timed."""

from typing import Literal

from pydantic import BaseModel

from palmtop.backends.accelerators import Accelerator
from palmtop.backends.explanation import OpPlan
from palmtop.records.profile import LiveTensor, Machine


class CacheSizes(BaseModel, frozen=True):
    """As one core sees them. `l3` is 0 if there is none or its size is unknown."""

    l1: int
    l2: int
    l3: int
    line: int


class Port(BaseModel, frozen=True):
    """An input or an output."""

    name: str
    dtype: str
    declared_shape: tuple[int | str, ...]
    shape: tuple[int, ...]
    """At the sizes that were asked for."""
    default: int | None = None
    """Fills an input that is left out."""


class Operation(BaseModel, frozen=True):
    name: str
    kind: str
    shape: tuple[int, ...]
    operations: int
    """With a multiply-add as two."""
    bytes: int
    """Of its operands and its result in the model's own types, each counted once. A view moves none."""


class Plan(BaseModel, frozen=True):
    weight_bytes: int
    """As the backend packs them."""
    arena_bytes: int
    largest_tensors: list[LiveTensor]
    caches: CacheSizes
    steps: list[OpPlan]


class Support(BaseModel, frozen=True):
    backend: str
    refusals: list[str] | None
    """A line for each kind of op that it cannot take. None if it could not be asked."""
    obstacle: str | None
    """Why it cannot run on the device, or in this precision."""
    accelerators: list[Accelerator] = []
    """What each of a phone's takes of this model. Only the chosen backend's are asked."""
    supported: Literal["fully", "partly", "not"] | None = None
    """In a browser. A backend that takes only part of a model cannot run it."""
    facts: dict[str, str] = {}


class Inspection(BaseModel, frozen=True, protected_namespaces=()):
    kind: Literal["inspect"] = "inspect"
    schema_version: Literal[1] = 1
    model_name: str
    machine: Machine
    """Whose backends were asked."""
    backend: str
    precision: str
    threads: int
    inputs: list[Port]
    outputs: list[Port]
    parameters: int
    operations: int
    bytes: int
    ops: list[Operation]
    """In order, after the passes that every backend shares."""
    plan: Plan | None
    why_no_plan: str | None
    support: list[Support]
    browser: dict[str, str] = {}


class Cores(BaseModel, frozen=True):
    """CPUs of one design and one top frequency."""

    name: str
    cpus: tuple[int, ...]
    tier: str
    max_mhz: float | None
    caches: CacheSizes


class Availability(BaseModel, frozen=True):
    backend: str
    devices: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    software: bool = False
    """It only emulates an accelerator."""
    obstacle: str | None = None
    accelerators: list[Accelerator] = []
    facts: dict[str, str] = {}
    """What a browser says of its ops, types and limits."""


class Phone(BaseModel, frozen=True):
    device: str
    model: str
    obstacle: str | None


class Devices(BaseModel, frozen=True):
    kind: Literal["devices"] = "devices"
    schema_version: Literal[1] = 1
    machine: Machine
    clusters: list[Cores]
    """Fastest first."""
    features: tuple[str, ...]
    memory_bytes: int | None
    default_threads: int
    sensors: list[str]
    why_no_energy: str | None
    backends: list[Availability]
    phones: list[Phone] | None
    """Those attached to this machine. None when another device is described, or adb failed."""
    why_no_phones: str | None = None
    browser: dict[str, str] = {}
    """Its name and features, if one was asked."""
