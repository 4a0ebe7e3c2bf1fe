"""Each kernel against the NumPy meaning, as WGSL and as OpenCL C."""

import numpy as np
import op_cases
import pytest
from op_cases import BATCH, CASES, LENGTH, OTHER, SAME_3, SIZES, Case
from shader_checks import check, compiled, rotated_layers

import palmtop
from palmtop.backends.shaders.search import CANDIDATES
from palmtop.backends.shaders.target import MAX_GROUPS, ShaderTiles
from palmtop.graph import BOOL, FLOAT32, INT64, interpret, ops

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("build", CASES)
def test_fp32_matches_the_numpy_meaning(backend, build):
    check(build, backend)


def few_layers(case):
    x = case.input(BATCH, OTHER, LENGTH, 6)
    return [case.linear(case.input(BATCH, LENGTH, 200), 70), case.conv(x, 10, SAME_3, groups=2)]


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_smaller_weights_stay_close(backend, precision):
    assert check(few_layers, backend, precision, SIZES[:3])["products"] == f"{precision} weights"


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_packed_dot_products_stay_close(backend, precision):
    details = check(rotated_layers, backend, precision, SIZES[:2], packed_dots=True)
    assert (details["products"], details["dispatches"]) == (f"{precision} in packed dots", "4")


@pytest.mark.parametrize("tile", sorted({tile for tiles in CANDIDATES.values() for tile in tiles}), ids=str)
def test_every_tile_that_the_search_may_pick(backend, tile):
    def build(case):
        return [case.linear(case.input(LENGTH, 132), 250)]

    check(build, backend, sizes=SIZES[::4], tiles=ShaderTiles(tile, tile, tile))


def test_norms_without_subgroups(vulkan):
    check(op_cases.layer_norms, vulkan, sizes=SIZES[1:2], subgroups=False)


def test_conversions_are_exact_at_the_edges_of_each_type(backend):
    half, double, unsigned = (np.dtype(name) for name in ("float16", "float64", "uint64"))
    edges = [0, -0.0, 1 + 2**-11, 1 + 3 * 2**-11, 65519.9, 65520, 3e-8, -6e-5, 1e38, -np.inf, np.nan]
    sources = [
        (FLOAT32, edges, [half, double, BOOL]),
        (half, edges[:5], [FLOAT32, double]),
        (double, [*edges, 1 + 2**-24, 1 + 2**-24 + 2**-50, 1e300, 1e-300], [FLOAT32, BOOL]),
        (double, [-2.9, 0.5, 2**53 - 1, -(2.0**63), 2**32 + 0.5], [INT64]),
        (FLOAT32, [-2.9, 2**40, -3e18], [INT64]),
        (INT64, [0, -1, 2**40, 2**24 + 1, 2**53 + 3, 2**63 - 1, -(2**63)], [FLOAT32, double, BOOL, np.dtype("int8")]),
        (unsigned, [0, 2**64 - 1, 2**63], [FLOAT32, double]),
    ]
    case = Case()
    arrays = [(case.choice(values, 99, dtype=dtype), targets) for dtype, values, targets in sources]
    graph = case.graph(lambda case: [ops.Cast(dtype)(x) for x, targets in arrays for dtype in targets])
    inputs = case.inputs(SIZES[0])
    outputs = compiled(graph, backend).run(inputs)
    for name, expected in interpret(graph, inputs).items():
        np.testing.assert_array_equal(outputs[name], expected, str(graph.outputs[name].inputs), strict=True)


def test_tables_and_layers_larger_than_a_binding_are_split(backend):
    def build(case):
        rows = ops.Gather(wraps=True)(case.weight(300, 32), case.choice(range(-300, 300), LENGTH, dtype=INT64))
        return [ops.tanh(case.linear(rows, 200))]

    assert int(check(build, backend, sizes=SIZES[::4], max_binding_bytes=16 << 10)["dispatches"]) > 6
    with pytest.raises(palmtop.UnsupportedError, match="reads a constant"):
        check(lambda case: [ops.add(case.input(5000), case.weight(5000))], backend, max_binding_bytes=16 << 10)


def test_more_operands_than_a_shader_may_bind(vulkan):
    def build(case):
        x = case.linear(case.input(LENGTH, 8), 8)
        for _ in range(9):
            x = ops.add(x, case.input(8))
        return [x]

    check(build, vulkan, sizes=SIZES[1:2])


def test_more_workgroups_than_an_axis_may_have(backend):
    check(lambda case: [ops.neg(case.input(LENGTH))], backend, sizes=[(1, 64 * MAX_GROUPS + 129, 1)])
