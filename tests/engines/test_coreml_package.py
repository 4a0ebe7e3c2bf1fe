from dataclasses import replace

import numpy as np
import op_cases
import pytest
from mil_programs import Reloaded
from onnx_exports import run_onnxruntime
from op_cases import BATCH, CASES, LENGTH, LOWEST, SIZES, Case, assert_matches
from random_models import RandomModel
from rounded_layers import check_rounded_layers
from tiny_encoder import LONGEST, tiny_encoder

from palmtop import PalmtopError, importers
from palmtop.backends.backend import find_backend
from palmtop.backends.coreml.package import write_package
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.graph import BOOL, INT64, Graph, constant, interpret, ops
from palmtop.passes import optimize

pytestmark = pytest.mark.slow

NEED_TORCH = [
    op_cases.convolutions,
    op_cases.depthwise_and_pools,
    op_cases.blocks_too_large_for_the_cache,
    op_cases.weights_stored_in_another_order,
]
WHOLLY_REFUSED = {op_cases.quantised_layers: "no integer layers", op_cases.layers_with_no_channels: "no empty tensors"}
REFUSED_OUTPUTS = {
    op_cases.integer_functions: 51,  # of 88: all on uint32, bitwise ops, and sums that wrap in 8 or 16 bits
    op_cases.logic_and_casts: 15,  # to uint8, and to or from float64
    op_cases.sums_of_nothing: 1,
    op_cases.attention_with_no_queries: 1,
}


def written(graph, folder, precision="fp32", **options):
    write_package(graph, Settings("coreml", precision, options=tuple(options.items())), folder / "model.mlpackage")
    return Reloaded(folder / "model.mlpackage")


def both_results(program, graph, inputs):
    """The package's and the graph's, for each output. Integers are first cut to the 32 bits that Core ML has."""
    narrow = {name: x.astype("f4" if x.dtype.kind == "f" else "i4") for name, x in inputs.items()}
    outputs = program.predict({name: narrow[name] for name in program.main.inputs})
    for name, expected in interpret(graph, {name: narrow[name].astype(x.dtype) for name, x in inputs.items()}).items():
        yield outputs[name].astype(expected.dtype).reshape(outputs[name].shape if expected.ndim else ()), expected


def without_refused_outputs(graph):
    taken = {
        name: node
        for name, node in graph.outputs.items()
        if not find_backend("coreml").unsupported_ops(replace(graph, outputs={name: node}), Settings())
    }
    used = Graph(graph.inputs, taken).nodes
    return Graph(tuple(node for node in graph.inputs if node in used), taken)


@pytest.mark.parametrize(
    "build", [pytest.param(x, marks=[pytest.mark.models] * (x in NEED_TORCH)) for x in CASES if x not in WHOLLY_REFUSED]
)
def test_the_reloaded_program_gives_the_numpy_meaning(build, tmp_path):
    case = Case()
    graph = whole = case.graph(build)
    if build in REFUSED_OUTPUTS:
        graph = without_refused_outputs(whole)
        assert len(whole.outputs) - len(graph.outputs) == REFUSED_OUTPUTS[build]
    program = written(graph, tmp_path)
    assert "fp16" not in set().union(*(program.types_of(op.op_type) for op in program.main.operations))
    for sizes in SIZES[:2]:
        for name, results in zip(graph.outputs, both_results(program, graph, case.inputs(sizes)), strict=True):
            assert_matches(*results, where=f"{graph.outputs[name]} ({name}) at {sizes}")


@pytest.mark.models
@pytest.mark.parametrize("seed", [9, 10, 11, 13, 17, 30])  # with six axes, a batch norm, and padding that varies
def test_a_random_image_model_matches_onnx_runtime(seed, tmp_path):
    source = RandomModel(seed)
    model = source.build()
    outputs = written(optimize(importers.load(model).graph), tmp_path).predict(source.inputs)
    for result, expected in zip(outputs.values(), run_onnxruntime(model, source.inputs).values(), strict=True):
        np.testing.assert_allclose(result, expected, 1e-4, 2e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize(("build", "reason"), WHOLLY_REFUSED.items())
def test_what_core_ml_lacks_is_refused_by_name(build, reason, tmp_path):
    with pytest.raises(PalmtopError, match=f"Linear at .*{reason}"):
        written(Case().graph(build), tmp_path)


@pytest.mark.parametrize(
    ("precision", "stored"),
    [("fp16", "const"), ("int8", "constexpr_affine_dequantize"), ("int4", "constexpr_blockwise_shift_scale")],
)
def test_a_lower_precision_is_what_the_package_holds(precision, stored, tmp_path):
    graph = optimize(tiny_encoder())
    program = written(graph, tmp_path, precision)
    assert {op.weight.op.op_type for op in program.main.find_ops(op_type="linear")} == {stored}
    assert program.types_of("linear") == program.types_of("matmul") == program.types_of("softmax") == {"fp16"}
    left_padded, wholly_masked = [0, 0, 1, 1, 1], [0] * 5
    inputs = {"ids": np.arange(10).reshape(2, 5), "mask": np.array([left_padded, wholly_masked])}
    ((result, expected),) = both_results(program, graph, inputs)
    assert np.isfinite(result).all()
    assert_matches(result[0], expected[0], "bf16" if precision == "fp16" else precision)  # sums are rounded too


@pytest.mark.models
@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_a_lower_precision_gives_the_product_of_its_dequantised_weights(precision, tmp_path):
    def run(graph, feeds):
        program = written(graph, tmp_path, precision)
        return [program.predict(feed) for feed in feeds]

    check_rounded_layers(run, precision, "fp16")


def test_fp16_keeps_masks_and_norms_safe(tmp_path):
    def build(case):
        loud = case.input(LENGTH, 96, fill=lambda shape: case.rng.choice([-800, 800], shape))
        x = ops.Linear()(loud, constant(np.eye(96), "f4"), case.weight(96))
        by_parts = ops.div(x, ops.sqrt(ops.add(ops.mean(ops.mul(x, x), (1,)), 1e-12)))
        keys = case.linear(case.input(BATCH, 1, LENGTH, 8), 8)
        mask = ops.mul(ops.sub(1, case.choice([0, 1], BATCH, 1, 1, LENGTH)), LOWEST)
        norm = case.norm(x)
        return [norm, norm.op.decompose(*norm.inputs), by_parts, ops.Attention(0.3)(keys, keys, keys, mask)]

    case = Case()
    graph = case.graph(build)
    for result, expected in both_results(written(graph, tmp_path, "fp16"), graph, case.inputs(SIZES[1])):
        np.testing.assert_allclose(result, expected, atol=1e-2)


def test_sizes_are_flexible_unless_they_are_fixed(tmp_path):
    def sizes(**options):
        declared = written(tiny_encoder(), tmp_path, **options).spec.description.input[0].type.multiArrayType
        return [(x.lowerBound, x.upperBound) for x in declared.shapeRange.sizeRanges] or list(declared.shape)

    assert sizes() == [(1, 64), (1, LONGEST)]
    assert sizes(batch="1", length="4..9") == [(1, 1), (4, 9)]
    assert sizes(batch="2", length="9") == [2, 9]
    for options, problem in (
        ({"length": "41"}, "from 1 to 40"),
        ({"width": "3"}, "batch, length"),
        ({"batch": "0"}, "not"),
    ):
        with pytest.raises(PalmtopError, match=problem):
            sizes(**options)


def test_any_name_becomes_an_identifier_of_its_own(tmp_path):
    case = Case()
    x, flag = case.input(3), case.input(dtype=BOOL)
    outputs = {"1/y": ops.where(flag, x, ops.neg(x)), "1:y": ops.Cast(INT64)(flag), "x0": x, "tensor": ops.exp(x)}
    package = write_package(Graph((x, flag), outputs), Settings("coreml"), tmp_path / "model.mlpackage")
    results = Reloaded(package.path).predict({"x0": np.float32([1, 2, 3]), "x1": np.int32([0])})
    assert [results[package.outputs[name]].tolist() for name in ("1/y", "1:y", "x0")] == [[-1, -2, -3], [0], [1, 2, 3]]
    assert list(results) == list(package.outputs.values())


@pytest.mark.models
@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.999999), ("fp16", 0.999)])
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "timm/mobilenetv3_small_100.lamb_in1k"])
def test_a_whole_model_reloads_and_matches(name, precision, least, tmp_path):
    graph = importers.load(name).graph
    if tokenizer := "MiniLM" in name and importers.load_tokenizer(name):
        ids = [*tokenizer.encode("A cat sat.").ids, 0]
        given = {"input_ids": [ids], "attention_mask": [np.sign(ids)]}
    else:
        given = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 64, 96))}
    signature = Signature.of(graph)
    inputs = {spec.name: array for spec, array in zip(signature.inputs, signature.bind(given)[0], strict=True)}
    for result, expected in both_results(written(optimize(graph), tmp_path, precision), graph, inputs):
        assert 1 - np.mean((result - expected) ** 2) / (2 * expected.var()) >= least
