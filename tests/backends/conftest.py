import pytest

from palmtop.backends.cpu.host import host_isa
from palmtop.backends.cpu.isa import ISAS
from palmtop.backends.cpu.machine import host_features

AVAILABLE = [isa for isa in ISAS.values() if isa.features <= host_features()]


def use_isa(request, monkeypatch):
    monkeypatch.setenv("PALMTOP_ISA", request.param)
    assert host_isa().name == request.param
    return host_isa()


def best_is_quick(names):
    *others, best = names
    return [*(pytest.param(name, marks=pytest.mark.slow) for name in others), best]


isa = pytest.fixture(use_isa, name="isa", params=best_is_quick(isa.name for isa in AVAILABLE))
"""Each instruction set that this processor has, made the one that the CPU backend uses."""
vector_width = pytest.fixture(
    use_isa, name="vector_width", params=best_is_quick({x.lanes: x.name for x in AVAILABLE}.values())
)
"""The best one of each width: the others generate the same code in fp32."""
