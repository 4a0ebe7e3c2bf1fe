import op_cases
import pytest
from op_cases import CASES, SIZES, Case, assert_matches
from rounded_layers import check_rounded_layers, on_the_cpu, one_by_one

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings
from palmtop.graph import interpret

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("browser")]


def check(build, instruction_set, precision="fp32", threads=1):
    case = Case()
    graph = case.graph(build)
    settings = Settings("wasm", precision, threads, no_optimize=True, options=(("instruction_set", instruction_set),))
    with compile_graph(graph, settings) as model:
        assert model.details["instruction_set"] == instruction_set
        for sizes in SIZES:
            inputs = case.inputs(sizes)
            outputs = model.run(inputs)
            for name, expected in interpret(graph, inputs).items():
                where = f"{graph.outputs[name]} ({name}) at {sizes} in {precision}"
                assert_matches(outputs[name], expected, precision, where)


@pytest.mark.parametrize("build", CASES)
def test_relaxed_simd_matches_the_numpy_meaning_on_two_threads(build):
    check(build, "relaxed-simd", threads=2)


@pytest.mark.parametrize(
    "build", [op_cases.float_functions_of_special_values, op_cases.linear_epilogues, op_cases.masked_attention]
)
def test_plain_simd_matches_the_numpy_meaning_on_one_thread(build):
    """It differs only in how it multiplies and adds."""
    check(build, "simd128")


@pytest.mark.parametrize("build", [op_cases.linear_layers, op_cases.convolutions])
def test_int8_stays_close_with_the_fastest_instruction(instruction_sets, build):
    check(build, instruction_sets[-1], "int8", threads=2)


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_weights_that_are_widened_stay_close(precision):
    check(op_cases.blocks_too_large_for_the_cache, "simd128", precision)


@pytest.mark.parametrize(("precision", "which"), [("fp16", 0), ("int4", 0), ("int8", 0), ("int8", -1)])
def test_each_precision_gives_the_product_of_its_dequantised_weights(instruction_sets, precision, which):
    settings = Settings("wasm", precision, 1, no_optimize=True, options=(("instruction_set", instruction_sets[which]),))
    check_rounded_layers(one_by_one(lambda graph: compile_graph(graph, settings)), precision, on_the_cpu(precision))
