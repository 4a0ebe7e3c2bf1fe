from itertools import pairwise

import numpy as np
import pytest

from palmtop.backends import probes, roofline
from palmtop.backends.cpu.support import precisions
from palmtop.backends.roofline import Bandwidth, HardwareLimits, MemoryLevel, ProbePlan
from palmtop.backends.settings import Settings
from palmtop.graph import ops
from palmtop.hardware import Caches

MIB = 1 << 20


@pytest.mark.usefixtures("guards")
def test_a_probe_does_what_is_asked_and_says_how_much(isa):
    works = [ops.Arithmetic("fp32"), ops.Arithmetic("bf16"), ops.Arithmetic("int8")]
    works += [ops.Traffic(1, 0, 100), ops.Traffic(1, 1, 50_001), ops.Traffic(2, 1, 300_000, bypass_caches=True)]
    able = np.array([not isinstance(work, ops.Arithmetic) or work.precision in precisions(isa) for work in works])
    with probes.local_clock(probes.probe_graph(works), Settings(threads=3)) as clock:
        for asked in np.eye(len(works), dtype=np.float32) * np.float32(1e7):
            ((done, _),) = clock([asked], 2)
            assert (asked * able <= done).all() and (done <= 1.02 * asked * able).all()


@pytest.mark.parametrize("speed", [1e8, 1e14], ids=["slow board", "large GPU"])
def test_known_limits_come_out_despite_the_cost_of_a_call(speed):
    probing = ProbePlan(Settings(), (MemoryLevel("L1", 1000, 500), MemoryLevel("memory", None, MIB)))
    works = probes.works_for(probing)

    def rate(work):
        if isinstance(work, ops.Arithmetic):
            return {"fp32": speed, "int8": 4 * speed}.get(work.precision, 0)
        return speed / (10 if work.working_set == MIB else 2) * (1 + work.writes * work.reads / 10)

    def clock(amounts, tries):
        rates = np.array([rate(work) for work in works])
        done = amounts * (rates > 0)
        return done, 1e-5 + float((done / np.maximum(rates, 1)).sum())

    found = probes.measure_limits(probing, probes.sequential_clock(clock))
    assert found.operations == pytest.approx({"fp32": speed, "int8": 4 * speed}, rel=0.01)
    figures = [figure / speed for level in found.bandwidths for figure in (level.read, level.mixed)]
    assert figures == pytest.approx([0.5, 0.6, 0.1, 0.12], rel=0.01)


@pytest.mark.parametrize("caches", [Caches(), Caches(48 << 10, MIB, 32 * MIB), Caches(64 << 10, MIB, 4 * MIB)])
@pytest.mark.parametrize("threads", [1, 4, 64])
def test_each_level_is_measured_inside_itself_and_outside_the_one_before(caches, threads):
    levels = roofline.cpu_levels(caches, threads)
    for inner, outer in pairwise(levels):
        assert inner.working_set < inner.capacity <= outer.working_set / 2
    assert levels[-1].capacity is None


def test_a_step_is_bounded_by_the_level_that_can_hold_it():
    cache, memory = Bandwidth("L2", MIB, MIB // 2, 100, 100), Bandwidth("memory", None, 128 * MIB, 10, 15)
    assert [HardwareLimits({}, (cache, memory)).bandwidth(size * MIB) for size in (0, 1.5, 3)] == [cache, cache, memory]
    assert [memory.min_seconds(30, written) for written in (0, 10, 30)] == [3, 3, 4]
