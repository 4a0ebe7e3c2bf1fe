"""The parts of a backend that are alike for every engine that runs on this machine's processor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from palmtop import hardware
from palmtop.backends import cache
from palmtop.backends.backend import Capabilities

if TYPE_CHECKING:
    from palmtop.backends.external.common import Engine
    from palmtop.backends.limits import Probing
    from palmtop.backends.settings import Settings


def offer(engine: Engine, precisions: tuple[str, ...]) -> Capabilities:
    engine.require()
    return Capabilities((hardware.host().name,), precisions)


def fingerprint(engine: Engine) -> object:
    return cache.stamp([engine.require()])


def probing(settings: Settings, processor: hardware.Processor) -> Probing:
    from palmtop.backends import cpu

    return cpu.probing(settings, processor)
