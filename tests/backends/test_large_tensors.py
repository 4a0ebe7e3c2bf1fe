"""The paths that only large tensors take."""

import gc
import weakref

import numpy as np
import pytest
from convolution_cases import narrow_groups, windows_read_in_place
from guards import guarded_copy
from op_cases import BATCH, LENGTH, OTHER, Case, assert_matches

from palmtop import hardware
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.kernels.indirect import IndirectConvolution
from palmtop.backends.cpu.lowering import general, lower
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.settings import Settings
from palmtop.graph import interpret, ops


def check(build, *sizes):
    case = Case()
    graph = case.graph(build)
    with compile_graph(graph, Settings(threads=3, no_optimize=True)) as model:
        for inputs in map(case.inputs, sizes or [(1, 1, 1)]):
            outputs = model.run({name: guarded_copy(array) for name, array in inputs.items()})
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, where=str(graph.outputs[name]))


@pytest.mark.usefixtures("guards")
def test_long_reductions_miss_no_element(vector_width):
    def build(case):
        def whole(*shape):  # sums of these are exact in any order
            return case.input(*shape, fill=lambda shape: case.rng.integers(1, 9, shape))

        flat, tall, deep = whole(300_007), whole(270_001, 3), whole(2, 701, 403)
        turned = ops.Transpose((0, 2, 1))(deep)
        folds = [(flat, (0,)), (tall, (0,)), (deep, (1, 2)), (turned, (1, 2)), (whole(7, 9001), (0,))]
        folds += [(whole(4200, 70), (0,))]
        return [ops.Reduce(ops.add, axes)(x) for x, axes in folds] + [ops.Reduce(ops.minimum, (0,))(ops.neg(flat))]

    check(build)


@pytest.mark.parametrize("place", [0, 77_777, 299_999])
def test_a_nan_anywhere_reaches_the_maximum(place):
    model = compile_graph(Case().graph(lambda case: [ops.Reduce(ops.maximum, (0,))(case.input(300_000))]), Settings())
    assert np.isnan(model.run({"x0": np.where(np.arange(300_000) == place, np.nan, 1)})["y0"]).all()


@pytest.mark.usefixtures("guards")
def test_results_written_past_the_caches_are_right_at_any_alignment(vector_width, monkeypatch):
    host = hardware.host()
    small = host._replace(clusters=(host.clusters[0]._replace(caches=host.caches._replace(l3=0)),))
    monkeypatch.setattr(hardware, "host", lambda: small)
    monkeypatch.setattr(general, "MIN_STREAMED", 1024)
    rows = lambda case: [ops.add(case.input(LENGTH, OTHER), case.input(OTHER))]  # noqa: E731
    check(rows, (1, 3, 5), (1, 40, 48), (1, 41, 1003), (1, 3, 40_000))


@pytest.mark.usefixtures("guards")
def test_first_layers_over_wide_images(vector_width):
    def build(case):
        sliding = [(7, 2, 1, 3, 3), (3, 1, 1, 0, 4), (2, 1, 1, 0, 0)]
        return [case.conv(case.input(BATCH, LENGTH, OTHER, c), 70, x) for c, x in zip((3, 4, 1), sliding, strict=True)]

    check(build, (2, 9, 301), (1, 2, 2))


@pytest.mark.usefixtures("guards")
def test_depthwise_layers_over_wide_images(vector_width):
    def build(case):
        x = case.input(BATCH, LENGTH, OTHER, 37)
        sliding = [[(3, 1, 1, 1, 1)], [(3, 2, 1, 0, 1)], [(2, 3, 1, 1, 2)], [(3, 1, 2, 2, 2), (3, 1, 1, 4, 3)]]
        return [ops.add(case.conv(x, 37, *slides, groups=37), case.input(37)) for slides in sliding]

    check(build, (2, 31, 45), (1, 2, 2), (1, 2, 531))


@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("build", [windows_read_in_place, narrow_groups])
def test_convolutions_that_gather_no_patches(vector_width, build):
    check(build, (2, 31, 45), (5, 3, 2), (1, 1, 1), (0, 4, 4))


def test_wide_convolutions_read_their_image_in_place(vector_width):
    plan = lower(Case().graph(windows_read_in_place), Planner(vector_width, hardware.host().caches))
    assert {type(step.kernel) for step in plan.steps if isinstance(step.node.op, ops.Conv)} == {IndirectConvolution}


def test_products_of_two_tall_operands():
    check(lambda case: [ops.matmul(case.input(BATCH, LENGTH, 40), case.input(40, OTHER))], (1, 1201, 70), (2, 150, 3))


@pytest.mark.usefixtures("guards")
def test_whole_tiles_go_straight_into_their_result(vector_width):
    def build(case):
        x, image = case.input(BATCH, LENGTH, 21), case.input(BATCH, LENGTH, 3, 10)
        return [
            case.linear(x, 192),
            ops.matmul(x, case.input(21, 192)),
            case.conv(image, 384, (2, 1, 1, 0, 0), groups=2),
        ]

    check(build, (2, 61, 1), (1, 2, 1))


@pytest.fixture
def doubling():
    model = compile_graph(Case().graph(lambda case: [ops.mul(case.input(300, 200), 2)]), Settings())
    return lambda value: model.run({"x0": np.full((300, 200), value, np.float32)})["y0"]


@pytest.mark.parametrize("keep", [lambda y: y, lambda y: y[5].T[::2], memoryview, np.from_dlpack])
def test_whatever_refers_to_a_large_result_keeps_its_values(doubling, keep):
    kept = [keep(doubling(value)) for value in range(3)]
    gc.collect(0)
    for value in (7, 8):
        doubling(value)
    assert [np.unique(np.asarray(each)).tolist() for each in kept] == [[0], [2], [4]]


def test_a_dropped_result_is_used_again_and_one_at_most_is_kept(doubling):
    results = [doubling(value) for value in range(4)]
    memories = [weakref.ref(y.base.base.obj) for y in results]
    addresses = {y.ctypes.data for y in results}
    del results
    assert sum(memory() is not None for memory in memories) == 1
    assert doubling(1).ctypes.data in addresses
