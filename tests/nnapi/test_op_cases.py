"""The shared op cases through the Android library. What NNAPI cannot take is an outcome too, and is listed here."""

import numpy as np
import pytest
from nnapi_stand_in import link
from op_cases import (
    BATCH,
    CASES,
    LENGTH,
    SIZES,
    Case,
    activations,
    assert_matches,
    elementwise,
    integer_functions,
    more_than_four_axes,
    window,
)

from palmtop.backends.backend import find_backend
from palmtop.backends.settings import Settings
from palmtop.errors import InputError
from palmtop.graph import INT64, Graph, interpret, ops
from palmtop.graph.graph import ancestors

pytestmark = pytest.mark.slow

NOT_SUPPORTED = {
    "integer_functions": {"bit_and", "bit_or", "bit_xor", "bit_not"},
    "small_integers": {"bit_and", "bit_or", "bit_xor", "bit_not"},
    "logic_and_casts": {"Input", "Cast"},  # of float64
    "long_rows": {"CumSum"},
    "reductions": {"CumSum", "Reduce"},  # a running total of floats, and a product
    "quantised_layers": {"Linear", "Conv"},
    "sums_of_nothing": {"Input"},  # this and the next two have tensors that are always empty
    "layers_with_no_channels": {"Input", "Constant", "Reshape", "Linear", "neg"},
    "attention_with_no_queries": {"Input", "Attention"},
}
PADDED_WIDELY = (1, 1, 1, 1, 1), (2, 2, 1, 3, 3), (3, 1, 1, 0, 3)


def small_integers(case):
    x, y = (case.input(LENGTH, 3, dtype=INT64) for _ in range(2))
    return [op(*(x, y)[: op.arity]) for op in elementwise("i")]


def windows_that_leave_room(case):
    x = case.input(BATCH, 9, 11, 3)
    few = ops.Window(ops.WindowAxis(2, 3, 2), window(x, (3, 2, 1, 0, 0)).horizontal._replace(output_size=3))
    y = case.input(BATCH, LENGTH, 5, 4)
    return [
        ops.Conv(window=few)(x, case.weight(4, 3, 3, 3), case.weight(4)),
        ops.Pool(ops.maximum, few)(x),
        ops.Concat(1)(x),
        *(case.conv(y, 4, slide, groups=groups) for slide in PADDED_WIDELY for groups in (1, 2, 4)),
    ]


@pytest.mark.parametrize("build", [*CASES, small_integers, more_than_four_axes, activations, windows_that_leave_room])
def test_a_case_matches_the_numpy_meaning_or_is_refused(nnapi, tmp_path, build):
    case = Case()
    whole = case.graph(build)
    refused = find_backend("nnapi").unsupported_ops(whole, Settings("nnapi")).keys()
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
