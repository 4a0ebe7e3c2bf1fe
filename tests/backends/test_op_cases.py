import numpy as np
import pytest
from guards import guarded_copy
from op_cases import CASES, PRODUCT_CASES, SIZES, Case

from palmtop.backends import Settings, compile_graph
from palmtop.backends.cpu.support import precisions
from palmtop.graph import interpret

pytestmark = pytest.mark.usefixtures("guards")


def run_case(build, settings):
    """Yields each output and its reference, for each size."""
    case = Case()
    graph = case.graph(build)
    with compile_graph(graph, settings) as model:
        for sizes in SIZES:
            inputs = case.inputs(sizes)
            outputs = model.run({name: guarded_copy(array) for name, array in inputs.items()})
            for name, expected in interpret(graph, inputs).items():
                assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
                yield outputs[name], expected, f"{graph.outputs[name]} ({name}) at {sizes}"


def check_exactly(build, settings):
    for output, expected, where in run_case(build, settings):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(output, expected, rtol=3e-5, atol=3e-5, err_msg=where)
        else:
            np.testing.assert_array_equal(output, expected, err_msg=where)


@pytest.mark.parametrize("build", CASES)
def test_fp32_matches_the_numpy_meaning(vector_width, build):
    check_exactly(build, Settings(threads=2, no_optimize=True))


@pytest.mark.parametrize("build", CASES)
@pytest.mark.parametrize(
    "settings", [Settings(threads=3), Settings(no_fuse=True, no_optimize=True)], ids=["optimised", "plain"]
)
def test_the_passes_change_no_result(build, settings):
    check_exactly(build, settings)


@pytest.mark.parametrize("build", PRODUCT_CASES)
def test_lower_precisions_stay_close(isa, build):
    for precision in precisions(isa)[1:]:
        for output, expected, where in run_case(build, Settings(precision=precision, threads=2, no_optimize=True)):
            error, scale = (np.sqrt(np.square(x).sum() / max(x.size, 1)) for x in (output - expected, expected))
            assert error <= {"fp16": 0.001, "bf16": 0.01, "int8": 0.03, "int4": 0.25}[precision] * max(scale, 1), (
                f"{precision}: {where}"
            )
