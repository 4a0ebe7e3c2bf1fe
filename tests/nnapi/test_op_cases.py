"""The shared op cases through the Android library. What NNAPI cannot take is an outcome too, and is listed here."""

import numpy as np
import pytest
from nnapi_stand_in import link
from op_cases import BATCH, CASES, LENGTH, OTHER, SIZES, Case, assert_matches, elementwise, integer_functions, window

from palmtop.backends import Settings
from palmtop.backends.nnapi import refusals
from palmtop.errors import InputError
from palmtop.graph import INT64, Graph, interpret, ops
from palmtop.graph.graph import ancestors

pytestmark = pytest.mark.slow

NOT_SUPPORTED = {
    "float_functions": {"rint"},
    "float_functions_of_special_values": {"rint"},
    "integer_functions": {"bit_and", "bit_or", "bit_xor", "bit_not"},
    "small_integers": {"bit_and", "bit_or", "bit_xor", "bit_not"},
    "logic_and_casts": {"Input", "Cast"},  # of float64
    "long_rows": {"rint", "CumSum"},
    "reductions": {"CumSum", "Reduce"},  # a running total of floats, and a product
    "quantised_layers": {"Linear", "Conv"},
    "sums_of_nothing": {"Input"},  # this and the next two have tensors that are always empty
    "layers_with_no_channels": {"Input", "Constant", "Reshape", "Linear", "neg"},
    "attention_with_no_queries": {"Input", "Attention"},
}


def small_integers(case):
    x, y = (case.input(LENGTH, 3, dtype=INT64) for _ in range(2))
    return [op(*(x, y)[: op.arity]) for op in elementwise("i")]


def more_than_four_axes(case):
    x, ids = case.input(BATCH, 2, LENGTH, 3, 1, 4), case.choice(range(3), 2, OTHER, dtype=INT64)
    return [
        ops.Transpose((5, 0, 3, 4, 1, 2))(x),
        ops.mul(ops.add(x, case.weight(2, 1, 3, 5, 1)), 0.5),
        ops.where(ops.less(x, 0), case.input(LENGTH, 1, 1, 1), x),
        ops.Concat(3)(x, ops.Slice(3, 2, 2, -1)(x)),
        ops.Gather(3)(x, ids),
        ops.Reduce(ops.add, (1, 3))(x),
        ops.Softmax(3)(x),
        ops.mul(ops.sub(x, ops.mean(x, (3, 4, 5))), case.weight(1, 1, 1, 1)),
        ops.matmul(x, case.input(3, 4, OTHER)),
        case.norm(case.linear(x, 6)),
    ]


def activations(case):
    x = case.input(BATCH, OTHER, LENGTH, 6, fill=lambda shape: case.rng.uniform(-9, 9, shape))

    def clip(y, low, high):
        return ops.minimum(ops.maximum(y, low), high)

    shared, gate = case.linear(x, 6), clip(ops.add(ops.mul(x, 1 / 6), 0.5), 0, 1)
    layers = [case.conv(x, 6, (3, 1, dilation, 2, 2), groups=groups) for groups in (1, 2, 6) for dilation in (1, 2)]
    return [
        *(clip(layer, 0, 6) for layer in layers),
        *(clip(ops.sub(x, low), low, high) for low, high in ((-1, 1), (0, 1), (-2, 3))),
        ops.maximum(clip(case.linear(x, 5), -1, 1), 0),
        ops.maximum(shared, 0),
        shared,
        gate,
        ops.mul(x, gate),
        ops.div(x, ops.add(ops.exp(ops.neg(x)), 1)),
    ]


def windows_that_leave_room(case):
    x = case.input(BATCH, 9, 11, 3)
    few = ops.Window(ops.Slide(2, 3, 2), window(x, (3, 2, 1, 0, 0)).across._replace(places=3))
    return [ops.Conv(window=few)(x, case.weight(4, 3, 3, 3), case.weight(4)), ops.Pool(ops.maximum, few)(x)]


@pytest.mark.parametrize("build", [*CASES, small_integers, more_than_four_axes, activations, windows_that_leave_room])
def test_a_case_matches_the_numpy_meaning_or_is_refused(nnapi, tmp_path, build):
    case = Case()
    whole = case.graph(build)
    refused = refusals(whole, Settings("nnapi")).keys()
    assert {node.op.kind for node in refused} == NOT_SUPPORTED.get(build.__name__, set())
    graph = Graph(whole.inputs, {name: y for name, y in whole.outputs.items() if refused.isdisjoint(ancestors([y]))})
    if not graph.outputs:
        return
    library, feeds = link(graph, tmp_path), [case.inputs(sizes) for sizes in SIZES[:3]]
    if build is integer_functions:  # its values overflow
        with pytest.raises(InputError, match="NNAPI is exact there only from"):
            nnapi.run(library, feeds[1])
        return
    answers = [interpret(graph, feed) for feed in feeds]
    for level in 3, 6:
        nnapi.pose(level=level)
        for outputs, expected in zip(nnapi.run(library, *feeds).outputs, answers, strict=True):
            for name, node in graph.outputs.items():
                assert_matches(outputs[name], np.asarray(expected[name]), where=f"{node} ({name}) at level {level}")
