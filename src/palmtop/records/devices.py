"""The record that `devices` returns and saves. Sizes are in bytes."""

from typing import Literal

from pydantic import BaseModel

from palmtop.backends.accelerators import Accelerator
from palmtop.records.profile import Machine


class CacheSizes(BaseModel, frozen=True):
    """The data caches that one core sees. `l3` is 0 if there is none or its size is unknown."""

    l1: int
    l2: int
    l3: int
    line: int


class CoreCluster(BaseModel, frozen=True):
    """The CPUs that share one design and one top frequency."""

    name: str
    cpus: tuple[int, ...]
    tier: str
    max_mhz: float | None
    caches: CacheSizes


class Availability(BaseModel, frozen=True):
    """What one backend can run on, or the obstacle that keeps it from running."""

    backend: str
    devices: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    software: bool = False
    """Whether the backend's device is only an emulation of an accelerator."""
    obstacle: str | None = None
    accelerators: list[Accelerator] = []
    facts: dict[str, str] = {}
    """What a browser reports about the backend's ops, types and limits."""


class AttachedPhone(BaseModel, frozen=True):
    device: str
    model: str
    obstacle: str | None


class Devices(BaseModel, frozen=True):
    kind: Literal["devices"] = "devices"
    schema_version: Literal[1] = 1
    machine: Machine
    clusters: list[CoreCluster]
    """The processor's clusters, fastest first."""
    features: tuple[str, ...]
    memory_bytes: int | None
    default_threads: int
    sensors: list[str]
    why_no_energy: str | None
    backends: list[Availability]
    phones: list[AttachedPhone] | None
    """The phones attached to this machine. None if the record describes another device, or if adb failed."""
    why_no_phones: str | None = None
    browser: dict[str, str] = {}
    """The browser's name and features, if the record describes one."""
