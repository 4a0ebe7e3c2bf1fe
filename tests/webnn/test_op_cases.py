"""The shared op cases in a real browser. What WebNN cannot take is an outcome too, and is listed here."""

import numpy as np
import pytest
from op_cases import (
    CASES,
    PRODUCT_CASES,
    SIZES,
    Case,
    activations,
    assert_matches,
    float_functions_of_special_values,
    more_than_four_axes,
)
from rounded_layers import check_rounded_layers, one_by_one

from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.errors import InputError
from palmtop.graph import INT64, Graph, interpret, ops

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("page")]

NOT_SUPPORTED = {"integer_functions": 35, "logic_and_casts": 11}
"""How many outputs are refused: those in int16 or float64, and bitwise ops on integers.

Division in int64 or uint32 takes only what fits int32, and has a test of its own.
"""


def is_wide_division(node):
    return node.op == ops.div and node.dtype in (INT64, np.uint32)


def between_transposes(case):
    """Chromium cancels such a pair, and must then move the axes of what lay between."""
    outputs = []
    for order in (1, 0), (2, 0, 1), (0, 3, 1, 2):
        x, back = case.input(*(2, 3, 4, 5)[: len(order)]), ops.Transpose(tuple(np.argsort(order).tolist()))
        for axis in range(len(order)):
            for op in ops.Softmax(axis), ops.CumSum(axis), ops.Reduce(ops.add, (axis,)), ops.Slice(axis, 1, 1):
                outputs.append(back(op(ops.Transpose(order)(ops.add(x, len(outputs))))))
    return outputs


def check(build, precision, sizes):
    case, settings = Case(), Settings("webnn", precision, no_optimize=True)
    graph = case.graph(build)
    if build.__name__ in NOT_SUPPORTED:
        taken = {
            name: y
            for name, y in graph.outputs.items()
            if not find_backend("webnn").unsupported_ops(Graph(graph.inputs, {name: y}), settings)
        }
        assert len(graph.outputs) - len(taken) == NOT_SUPPORTED[build.__name__]
        graph = Graph(graph.inputs, {name: y for name, y in taken.items() if not is_wide_division(y)})
    if build is float_functions_of_special_values:  # huge angles are refused
        graph = Graph(graph.inputs, {name: y for name, y in graph.outputs.items() if y.op not in (ops.sin, ops.cos)})
    with compile_graph(graph, settings) as model, np.errstate(all="ignore"):
        for size in sizes:
            inputs = case.inputs(size)
            expected = interpret(graph, inputs)
            for name, output in model.run(inputs).items():
                node, wanted = graph.outputs[name], expected[name]
                assert_matches(output, wanted, precision, f"{name}, {node}, at {size}")


@pytest.mark.parametrize(
    "build", [*CASES, more_than_four_axes, activations, between_transposes], ids=lambda build: build.__name__
)
def test_matches_numpy(build):
    check(build, "fp32", [SIZES[0], SIZES[1], SIZES[3]])


@pytest.mark.parametrize("op", [ops.sin, ops.cos])
def test_an_angle_is_right_or_refused(op):
    graph, angles = Case().graph(lambda case: [op(case.input(4))]), np.float32([0.5, -1e4, 3e6, np.nan])
    with compile_graph(graph, Settings("webnn")) as model:
        assert_matches(model.run({"x0": angles})["y0"], interpret(graph, {"x0": angles})["y0"])
        with pytest.raises(InputError, match="takes angles only up to 16777216"):
            model.run({"x0": angles * 1000})


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("build", PRODUCT_CASES, ids=lambda build: build.__name__)
def test_lower_precisions_stay_close(build, precision):
    check(build, precision, SIZES[1:2])


@pytest.mark.parametrize(("precision", "activations"), [("fp16", "fp16"), ("int8", "fp32")])
def test_lower_precisions_give_the_product_of_their_dequantised_weights(precision, activations):
    settings = Settings("webnn", precision, no_optimize=True)
    check_rounded_layers(one_by_one(lambda graph: compile_graph(graph, settings)), precision, activations)
