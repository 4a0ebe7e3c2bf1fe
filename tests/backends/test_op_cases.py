import numpy as np
import pytest
from guards import guarded_copy
from op_cases import BATCH, CASES, LENGTH, PRODUCT_CASES, SIZES, Case, assert_matches, quantised_layers
from rounded_layers import check_rounded_layers, on_the_cpu, one_by_one

from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu.support import precisions
from palmtop.backends.settings import Settings
from palmtop.graph import interpret, ops

pytestmark = pytest.mark.usefixtures("guards")


def check(build, settings):
    case = Case()
    graph = case.graph(build)
    with compile_graph(graph, settings) as model:
        for sizes in SIZES:
            inputs = case.inputs(sizes)
            outputs = model.run({name: guarded_copy(array) for name, array in inputs.items()})
            for name, expected in interpret(graph, inputs).items():
                where = f"{graph.outputs[name]} ({name}) at {sizes} in {settings.precision}"
                assert_matches(outputs[name], expected, settings.precision, where)


@pytest.mark.parametrize("build", CASES)
def test_fp32_matches_the_numpy_meaning(vector_width, build):
    check(build, Settings(threads=2, no_optimize=True))


@pytest.mark.slow
@pytest.mark.parametrize("build", CASES)
@pytest.mark.parametrize(
    "settings", [Settings(threads=3), Settings(no_fuse=True, no_optimize=True)], ids=["optimised", "plain"]
)
def test_the_passes_change_no_result(build, settings):
    check(build, settings)


@pytest.mark.parametrize("build", PRODUCT_CASES)
def test_int8_stays_close_with_each_instruction(isa, build):
    check(build, Settings(precision="int8", threads=2, no_optimize=True))


def test_quantised_layers_are_exact_with_each_instruction(isa):
    check(quantised_layers, Settings(no_optimize=True))


@pytest.mark.slow
@pytest.mark.parametrize("build", PRODUCT_CASES)
def test_the_other_precisions_stay_close(vector_width, build):
    for precision in sorted({*precisions(vector_width)} - {"fp32", "int8"}):
        check(build, Settings(precision=precision, threads=2, no_optimize=True))


def in_precision(precision):
    return one_by_one(lambda graph: compile_graph(graph, Settings(precision=precision, threads=2, no_optimize=True)))


@pytest.mark.slow
def test_each_precision_gives_the_product_of_its_dequantised_weights(isa):
    for precision in sorted({*precisions(isa)} - {"fp32"}):
        check_rounded_layers(in_precision(precision), precision, on_the_cpu(precision))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y * 0.8,
        lambda y: y * 0.975,
        lambda y: y * 1.025,
        lambda y: y + 0.03,
        lambda y: y * 0.975 if y.size < 200 else y,  # only the kernel for one row
        lambda y: np.concatenate([y[..., :-1], y[..., -1:] * 0.8], -1),  # only the last channel
    ],
)
def test_that_comparison_notices_a_small_fault(precision, spoil):
    def run(graph, feeds):
        return [{name: spoil(y) for name, y in outputs.items()} for outputs in in_precision(precision)(graph, feeds)]

    with pytest.raises(AssertionError, match=r"gain of|off by"):
        check_rounded_layers(run, precision, "int8", lambda case: [case.linear(case.input(BATCH, LENGTH, 200), 70)])


@pytest.mark.parametrize(("precision", "gain"), [("int8", 0.975), ("int4", 0.8)])
def test_a_chain_of_layers_may_not_lose_scale_either(precision, gain):
    expected = np.random.default_rng(0).standard_normal((9, 40), np.float32)
    with pytest.raises(AssertionError, match="a gain of"):
        assert_matches(expected * gain, expected, precision)


def narrowing_casts(case):
    """Each row ends with one lane of a vector, or of its second half."""
    pairs = [(1, "int32", "uint8"), (17, "int32", "int16"), (17, "float32", "int8"), (9, "int64", "int32")]
    return [ops.Cast(np.dtype(narrow))(case.choice(range(99), length, dtype=wide)) for length, wide, narrow in pairs]


def test_a_lone_narrowed_lane_writes_no_more_than_itself(vector_width):
    check(narrowing_casts, Settings(no_optimize=True))
