"""The base class of the backends that run a third-party engine on this machine's CPU."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from palmtop import hardware
from palmtop.backends import cache
from palmtop.backends.backend import Backend, Capabilities

if TYPE_CHECKING:
    from palmtop.backends.external.common.engine import Engine
    from palmtop.backends.roofline import ProbePlan
    from palmtop.backends.settings import Settings


class CpuEngineBackend(Backend):
    engine: ClassVar[Engine]

    @abstractmethod
    def precisions(self) -> tuple[str, ...]:
        """The values of `--precision` that the engine can run on this machine."""

    def capabilities(self) -> Capabilities:
        self.engine.require()
        return Capabilities((hardware.host().name,), self.precisions())

    def fingerprint(self) -> object:
        return cache.stamp([self.engine.require()])

    def probe_plan(self, settings: Settings, processor: hardware.Processor) -> ProbePlan:
        from palmtop.backends.roofline import cpu_probe_plan

        return cpu_probe_plan(settings.threads, processor)
