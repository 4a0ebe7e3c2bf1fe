"""Arithmetic on sizes gives what the same arithmetic gives on tensors, as a value and where it decides a shape."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_exports import parse_model, run_onnxruntime
from size_models import SIZES, Expression, evaluator_model, feed_of

import palmtop
from palmtop.backends import onnx_writer
from palmtop.backends.signature import Signature
from palmtop.graph import interpret
from palmtop.importers.onnx import load
from palmtop.passes import optimize


def assert_same(outputs, expected, note):
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, err_msg=f"{name} of {note}", strict=True)


@pytest.mark.parametrize("seed", range(150))
def test_the_importer_agrees_with_onnx_runtime(seed):
    expression = Expression(seed)
    model = expression.model(decides_shapes=True)
    graph, from_tensor = optimize(load(model)[0]), load(expression.model(from_tensor=True))[0]
    for sizes in SIZES:
        feed, note = feed_of(sizes), f"{expression.body} at {sizes}"
        expected = run_onnxruntime(model, feed)
        assert_same(interpret(graph, feed), expected, note)
        assert_same(interpret(from_tensor, {"s": np.array(sizes)}), {"y": expected["y"]}, note)


@pytest.mark.parametrize("seed", range(4))
def test_generated_code_agrees_with_onnx_runtime(seed):
    expression = Expression(seed)
    model = expression.model(decides_shapes=True)
    with palmtop.compile(model) as compiled:
        for sizes in SIZES:
            assert_same(compiled.run(feed_of(sizes)), run_onnxruntime(model, feed_of(sizes)), expression.body)


@pytest.mark.parametrize(
    "backend", ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in ("vulkan", "wasm"))]
)
def test_every_evaluator_of_sizes_agrees_with_onnx_runtime(backend):
    model = evaluator_model()
    with palmtop.compile(model, backend=backend) as compiled:
        for sizes in SIZES:
            assert_same(compiled.run(feed_of(sizes)), run_onnxruntime(model, feed_of(sizes)), sizes)


def test_a_written_onnx_file_works_out_the_same_sizes(tmp_path):
    model = evaluator_model()
    (path,) = onnx_writer.save(onnx_writer.to_onnx(optimize(load(model)[0])), tmp_path / "written.onnx")
    for sizes in SIZES:
        assert_same(run_onnxruntime(path, feed_of(sizes)), run_onnxruntime(model, feed_of(sizes)), sizes)


@pytest.mark.parametrize("through", [TensorProto.FLOAT, TensorProto.INT32])
def test_only_a_shape_limits_the_sizes_to_where_a_type_is_exact(through):
    body = f"""
        s = Shape<end=1>(x)  t = Cast<to={through}>(s)  k = Cast<to={through}>(factor)  p = Mul(t, k)
        whole = Cast<to=7>(p)  y = Mod(whole, seven)  z = ConstantOfShape(y)
    """
    factor = [4001 if through == TensorProto.FLOAT else 400_001]
    feed = {"x": np.zeros((9001, 1), np.float32)}
    as_value = parse_model("float[n, m] x", body.partition("z =")[0], factor=factor, seven=[7])
    assert_same(interpret(load(as_value)[0], feed), run_onnxruntime(as_value, feed), "a value")
    graph, _ = load(parse_model("float[n, m] x", body, "z", factor=factor, seven=[7]))
    assert Signature.of(graph).limits == {"n": (0, 4096), "m": (1, None)}


def test_a_fixed_size_stays_a_constant_beside_one_that_could_overflow():
    body = "s = Shape(x)  t = Cast<to=1>(s)  y = Gather(t, one)"
    assert load(parse_model("float[n, 8] x", body, one=1))[0].outputs["y"].is_constant
