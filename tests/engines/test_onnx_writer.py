import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx_exports import run_onnxruntime
from op_cases import BATCH, CASES, HALVING_3, LENGTH, ONE, OTHER, SAME_3, SIZES, Case, assert_matches, window
from random_models import RandomModel
from tiny_encoder import tiny_encoder

from palmtop import importers
from palmtop.backends.onnx_writer import save, to_onnx
from palmtop.graph import interpret, ops
from palmtop.passes import optimize
from palmtop.passes.fuse import fuse


@pytest.mark.parametrize("build", CASES)
def test_onnx_runtime_gives_the_numpy_meaning(build, tmp_path):
    case = Case()
    graph = case.graph(build)
    (path,) = save(to_onnx(graph), tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    for sizes in SIZES[:4]:
        inputs = case.inputs(sizes)
        outputs = run_onnxruntime(path, inputs)
        for name, expected in interpret(graph, inputs).items():
            assert_matches(outputs[name], expected, where=f"{graph.outputs[name]} ({name}) at {sizes}")


def test_activations_and_images_are_written_as_other_engines_know_them():
    def block(case):
        image = ops.Transpose((0, 2, 3, 1))(case.input(BATCH, 3, OTHER, LENGTH))
        x = ops.hard_swish(case.conv(image, 8, HALVING_3))
        x = ops.mul(x, ops.hard_sigmoid(ops.relu(case.conv(ops.mean(x, (1, 2)), 8, ONE))))
        x = ops.div(ops.Pool(ops.add, window(x, SAME_3))(ops.silu(x)), 9)
        return [ops.Transpose((0, 3, 1, 2))(ops.minimum(ops.relu(case.conv(x, 4, (1, 2, 1, 0, 0))), 6))]

    case = Case()
    graph = case.graph(block)
    model = to_onnx(fuse(optimize(graph)))
    assert " ".join(node.op_type for node in model.graph) == (
        "Conv HardSwish GlobalAveragePool Conv Relu HardSigmoid Mul Sigmoid Mul AveragePool Conv Clip"
    )
    inputs = case.inputs(SIZES[1])
    assert_matches(run_onnxruntime(ir.to_proto(model), inputs)["y0"], interpret(graph, inputs)["y0"])


def test_an_encoder_keeps_its_names_and_sizes_with_its_weights_apart(tmp_path):
    graph = tiny_encoder()
    path, weights = save(to_onnx(optimize(graph)), tmp_path / "model.onnx", external=True)
    onnx.checker.check_model(path, full_check=True)
    assert weights.stat().st_size > path.stat().st_size
    reread = importers.load(path).graph
    assert [str(dim) for dim in reread.inputs[0].shape] == ["batch", "length"]
    assert {"self.query", "self.key", "norm"} <= {node.name for node in reread.nodes}
    inputs = {"ids": np.array([[3, 1, 4], [1, 5, 0]]), "mask": np.array([[1, 1, 1], [1, 1, 0]])}
    assert_matches(run_onnxruntime(path, inputs)["hidden"], interpret(graph, inputs)["hidden"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_random_model_is_the_same_once_read_optimised_and_written(seed):
    source = RandomModel(seed)
    model = source.build()
    written = ir.to_proto(to_onnx(optimize(importers.load(model).graph)))
    onnx.checker.check_model(written, full_check=True)
    outputs = run_onnxruntime(written, source.inputs)
    for name, expected in run_onnxruntime(model, source.inputs).items():
        np.testing.assert_allclose(outputs[name], expected, 1e-4, 2e-5 * np.abs(expected).max(), strict=True)
