"""Android libraries, run under qemu as three generations of core, each of which must pick its best instructions."""

import numpy as np
import op_cases
import pytest
import rounded_layers
from convolution_cases import narrow_groups, windows_read_in_place
from op_cases import BATCH, LENGTH, OTHER

import palmtop
from palmtop import importers
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.exporting.library import build_library
from palmtop.exporting.local import run_here
from palmtop.graph import interpret, ops
from palmtop.passes import optimize

pytestmark = pytest.mark.slow

CORES = ("cortex-a53", "cortex-a76", "max")
BEST = {
    "fp32": ("neon", "neon", "neon"),
    "fp16": ("neon", "neon-dotprod", "neon-dotprod"),
    "bf16": ("neon", "neon", "neon-i8mm"),
    "int8": ("neon", "neon-dotprod", "neon-i8mm"),
    "int4": ("neon", "neon-dotprod", "neon-i8mm"),
}
SIZES = [(2, 19, 5), (1, 1, 1), (0, 3, 2)]


def for_android(graph, precision, folder):
    return build_library(graph, Settings(precision=precision, threads=2), PLATFORMS["android"], folder)


def on_each_core(library, feeds, best):
    for core, variant in zip(CORES, best, strict=True):
        outputs, details = run_here(library, feeds, cpu=core)
        assert details["instruction_set"] == variant
        yield core, outputs


def check(build, precision, folder):
    case = op_cases.Case()
    graph = case.graph(build)
    feeds = [case.inputs(sizes) for sizes in SIZES]
    references = [interpret(graph, inputs) for inputs in feeds]
    best = BEST["int8" if build is op_cases.quantised_layers else precision]
    for core, runs in on_each_core(for_android(graph, precision, folder), feeds, best):
        for outputs, reference in zip(runs, references, strict=True):
            for name, expected in reference.items():
                op_cases.assert_matches(outputs[name], expected, precision, f"{name} on {core}")


def each_kind_of_product(case):
    """The shared cases take four times as long as this in every lower precision."""
    x = case.linear(case.norm(case.conv(case.input(BATCH, 2, LENGTH, 5), 200, op_cases.HALVING_3)), 16)
    return [ops.Attention(0.25)(x, x, case.linear(ops.Slice(3, 0, 9)(x), 16))]


@pytest.mark.parametrize("build", [*op_cases.CASES, windows_read_in_place, narrow_groups])
def test_fp32_matches_the_numpy_meaning(tmp_path, build):
    check(build, "fp32", tmp_path)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "int4"])
def test_lower_precisions_stay_close(tmp_path, precision):
    check(each_kind_of_product, precision, tmp_path)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "int4"])
def test_lower_precisions_give_the_product_of_their_dequantised_weights(tmp_path, precision):
    case = op_cases.Case()
    graph = case.graph(rounded_layers.lone_layers)
    feeds = [case.inputs(sizes) for sizes in rounded_layers.SIZES]
    for _, results in on_each_core(for_android(graph, precision, tmp_path), feeds, BEST[precision]):
        rounded_layers.assert_rounded_products(graph, feeds, results, precision, rounded_layers.on_the_cpu(precision))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_awkward_rows_spoil_neither_themselves_nor_their_neighbours(tmp_path, precision):
    case = op_cases.Case()
    graph = case.graph(lambda case: [case.linear(case.input(OTHER, 1000), 16)])
    _, weight, bias = (node.is_constant and node.load() for node in graph.outputs["y0"].inputs)
    x = case.inputs((1, 1, 7))["x0"]
    x[1], x[2, 999] = 0, np.nan
    x[3] *= 1e7  # far beyond a half
    x[4, [77, 588]] *= 100
    x[5] = 800 * np.sign(weight[0])  # every product adds to the first sum
    expected, sound = interpret(graph, {"x0": x})["y0"], [0, 3, 4, 5, 6]
    for core, (outputs,) in on_each_core(for_android(graph, precision, tmp_path), [{"x0": x}], BEST[precision]):
        np.testing.assert_array_equal(outputs["y0"][1], bias)
        assert np.isnan(outputs["y0"][2]).all()
        for row in sound:
            op_cases.assert_matches(outputs["y0"][row], expected[row], precision, f"row {row} on {core}")


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "precision", "inputs"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "int8", {"input_ids": np.array([[101, 1037, 2235, 3899, 102]])}),
        (
            "timm/mobilenetv3_small_100.lamb_in1k",
            "fp32",
            {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)},
        ),
    ],
    ids=["minilm", "mobilenetv3"],
)
def test_a_whole_model_gives_the_answers_of_this_machine(tmp_path, name, precision, inputs):
    library = for_android(optimize(importers.load(name).graph), precision, tmp_path)
    with palmtop.compile(name) as model:
        expected = next(iter(model.run(inputs).values()))
    for core, (outputs,) in on_each_core(library, [inputs], BEST[precision]):
        error = np.mean(np.square(next(iter(outputs.values())) - expected)) / (2 * expected.var())
        assert error < (1e-9 if precision == "fp32" else 1e-3), core
