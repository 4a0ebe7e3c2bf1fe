"""One object for every instruction set, over one copy of the weights."""

import numpy as np
import op_cases
import pytest

from palmtop.backends.compilation import compile_graph
from palmtop.backends.cpu import abi
from palmtop.backends.cpu.isa import ISAS
from palmtop.backends.cpu.machine import host_features
from palmtop.backends.cpu.variants import compile_variants
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here
from palmtop.graph import interpret

pytestmark = pytest.mark.slow


def layers(case):
    """Each kind of packed weights, with ragged panels and one constant that serves two layers."""
    image = case.conv(case.input(1, 5, op_cases.OTHER, 33), 34, op_cases.SAME_3)
    image = case.conv(case.conv(image, 34, op_cases.SAME_3, groups=34), 22, op_cases.ONE, groups=2)
    first = case.linear(image, 22)
    return [first.op(first, *first.inputs[1:])]


def quantised_layer(case):
    return op_cases.quantised_layers(case)[1:2]


def for_android(precision, prefix="model"):
    platform, graph = PLATFORMS["android"], op_cases.Case().graph(lambda case: [case.linear(case.input(3, 64), 32)])
    return compile_variants(graph, Settings(precision=precision), platform.triple, platform.caches, prefix)


def test_fp32_needs_one_variant():
    assert [(variant.name, variant.repacked_bytes) for variant in for_android("fp32").variants] == [("neon", 0)]


def test_only_the_newest_cores_repack_int8():
    built = for_android("int8", prefix="mine")
    newest, common, oldest = built.variants
    assert [variant.name for variant in built.variants] == ["neon-i8mm", "neon-dotprod", "neon"]
    assert (newest.repacked_bytes, common.repacked_bytes, oldest.repacked_bytes) == (built.weights.size, 0, 0)
    assert newest.symbols[abi.WORK] == oldest.symbols[abi.WORK]
    assert all(symbol.startswith("mine_") for variant in built.variants for symbol in variant.symbols.values())


@pytest.mark.parametrize(
    ("build", "precision"), [(layers, "fp32"), (layers, "bf16"), (layers, "int8"), (quantised_layer, "fp32")]
)
def test_each_variant_that_this_processor_has_reads_the_one_copy_of_the_weights(tmp_path, build, precision):
    case, settings = op_cases.Case(), Settings(precision=precision, no_optimize=True)
    graph, inputs = case.graph(build), case.inputs((2, 19, 5))
    platform = PLATFORMS["linux-arm64" if "neon" in host_features() else "linux-x64"]
    library = build_library(graph, settings, platform, tmp_path)
    names = [name for name in library.layer_tables if ISAS[name].features <= host_features()]
    results = [run_here(library, [inputs], options={"instruction_set": name}) for name in names]
    assert [details["instruction_set"] for _, details in results] == names
    for outputs, details in results:
        op_cases.assert_matches(outputs[0]["y0"], interpret(graph, inputs)["y0"], precision, str(details))
    if precision in ISAS[names[0]].dots:
        with compile_graph(graph, settings) as model:
            np.testing.assert_allclose(results[0].outputs[0]["y0"], model.run(inputs)["y0"], atol=1e-4)
