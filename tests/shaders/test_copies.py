"""Data movement that the shared plan builder avoids: the plan has no copy for it, and the answers are right."""

import pytest
from op_cases import BATCH, LENGTH, OTHER, SAME_3, SIZES, Case, window
from shader_checks import check

from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import prepare
from palmtop.backends.shaders.kernels.general import Map
from palmtop.backends.shaders.lowering import lower
from palmtop.backends.shaders.target import Target
from palmtop.graph import ops
from palmtop.graph.ops.movement import repeat_each


def count_copies(build):
    target = Target("wgsl")
    plan = lower(prepare(Case().graph(build), Settings("vulkan"), target), target)
    return sum(step.kernel == Map(ops.Formula()) for step in plan.steps)


def grouped_query_attention(case):
    key, value = (repeat_each(case.input(BATCH, 2, LENGTH, 8), 1, 3) for _ in range(2))
    heads = ops.Attention(0.3)(case.input(BATCH, 6, OTHER, 8), key, value, case.input(1, 6, 1, LENGTH))
    return [ops.neg(heads)]


def branches_of_an_image(case):
    x = case.input(BATCH, OTHER, LENGTH, 8)
    shared = case.linear(x, 4)
    pooled = ops.Pool(ops.maximum, window(x, SAME_3))(x)
    branches = shared, case.conv(x, 6, SAME_3, groups=2), case.conv(x, 8, SAME_3, groups=8), pooled, case.linear(x, 2)
    return [ops.Concat(3)(*branches), case.conv(shared, 5, SAME_3)]


def layers_joined_along_tokens(case):
    first, second = (case.linear(case.input(BATCH, tokens, 8), 6) for tokens in (LENGTH, OTHER))
    return [case.linear(ops.Concat(1)(first, second), 4)]


@pytest.mark.parametrize("build", [grouped_query_attention, branches_of_an_image, layers_joined_along_tokens])
def test_nothing_is_copied(backend, build):
    assert count_copies(build) == 0
    check(build, backend, sizes=SIZES[:4])


def test_no_dispatch_reads_the_concat_that_it_writes(vulkan):
    """WebGPU refuses to bind one buffer both to read and to write."""

    def build(case):
        first = case.linear(case.input(BATCH, LENGTH, 8), 8)
        return [ops.Concat(2)(first, case.linear(first, 4), ops.Slice(2, 1, 4)(first))]

    assert count_copies(build) == 3  # one for the second layer, and two for the slice
    check(build, vulkan, sizes=SIZES[:2])
