"""Winograd's method is a precision that only `auto` gives to a layer."""

import pytest
from guards import guarded_copy
from op_cases import BATCH, LENGTH, OTHER, Case, assert_matches

from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.formats import WINOGRAD
from palmtop.backends.cpu.host import host_isa
from palmtop.backends.cpu.kernels.winograd import Winograd
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.settings import Settings
from palmtop.graph import interpret, ops
from palmtop.hardware.processor import CACHE_PROFILES
from palmtop.passes.precision import set_precisions

THREE = (3, 1, 1, 1, 1)


def small_windows(case):
    two, one, apart = (2, 1, 1, 1, 1), (1, 1, 1, 0, 0), (3, 1, 2, 2, 3)
    x = case.input(BATCH, LENGTH, OTHER, 72)
    layers = [case.conv(x, 40, *slides) for slides in [(THREE,), (two,), (one, apart), (apart, one)]]
    layers.append(case.conv(x, 144, THREE, groups=18))
    layers.append(case.conv(ops.Slice(3, 0, 2)(x), 3, THREE))  # too narrow for the method to pay
    return [ops.add(layer, case.input(layer.shape[3])) for layer in layers]


def winograd_steps(graph):
    plan = lower(graph, Planner(host_isa(), CACHE_PROFILES["android"]))
    return sum(isinstance(step.kernel, Winograd) for step in plan.steps)


@pytest.mark.usefixtures("guards")
def test_it_runs_in_every_layer_that_is_given_it(vector_width):
    case = Case()
    graph = set_precisions(case.graph(small_windows), lambda _: WINOGRAD)
    assert winograd_steps(graph) == len(graph.outputs)
    with compile_graph(graph, Settings(precision="auto", threads=3, no_optimize=True)) as model:
        assert model.details["products"] == WINOGRAD
        for inputs in map(case.inputs, [(2, 31, 45), (1, 1, 1)]):
            outputs = model.run({name: guarded_copy(array) for name, array in inputs.items()})
            for name, expected in interpret(graph, inputs).items():
                assert_matches(outputs[name], expected, where=name)


def test_fp32_never_uses_it():
    assert winograd_steps(Case().graph(small_windows)) == 0


@pytest.mark.parametrize("backend", ["cpu", "wasm"])
def test_auto_is_offered_it_only_where_it_is_faster(backend):
    def build(case):
        x = case.input(1, 56, 56, 64)
        return [case.conv(x, 64, THREE), case.conv(x, 64, (3, 2, 1, 1, 1)), case.conv(x, 64, THREE, groups=64)]

    graph = Case().graph(build)
    estimates = find_backend(backend).estimate(graph, [{}])
    plain, strided, depthwise = (estimates[layer] for layer in graph.outputs.values())
    assert plain[WINOGRAD] < plain["fp32"]
    assert WINOGRAD not in strided and WINOGRAD not in depthwise
