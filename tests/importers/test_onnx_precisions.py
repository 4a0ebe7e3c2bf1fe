"""Files in float16, and files that ONNX Runtime's quantisers wrote."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_exports import parse_model, run_onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import palmtop
from palmtop.graph import interpret, ops
from palmtop.importers.onnx import load
from palmtop.passes import optimize

pytestmark = pytest.mark.usefixtures("guards")

NETWORK = """
    a = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, dense, bias)  b = Relu(a)
    c = Conv<pads=[1, 0, 1, 2], group=8>(b, depthwise)  d = Conv<group=2>(c, grouped, bias)  e = Conv(d, pointwise)
    f = Flatten(e)  g = Gemm<transB=1>(f, wide, bias)  y = MatMul(g, last)
"""
WEIGHTS = {
    "dense": (8, 3, 3, 3), "bias": (8,), "depthwise": (8, 1, 3, 3), "grouped": (8, 4, 2, 2), "pointwise": (12, 8, 1, 1),
    "wide": (8, 108), "last": (8, 20),
}  # fmt: skip


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def network(dtype=np.float32):
    weights = {name: ((floats(*shape) + 0.2) / 4).astype(dtype) for name, shape in WEIGHTS.items()}
    kind = "float" if dtype == np.float32 else "float16"
    return parse_model(f"{kind}[n, 3, 8, 8] x", NETWORK, f"{kind}[n, 20] y", **weights)


def layer_types(path):
    graph = optimize(load(path)[0])
    return [node.inputs[0].dtype.name for node in graph.nodes if isinstance(node.op, ops.WeightedLayer | ops.MatMul)]


def check_quantised(path, layers):
    """A sum that lands on a tie may round to the next step in one engine, so a few elements can differ a little."""
    inputs = {"x": floats(16, 3, 8, 8, seed=1)}
    expected, outputs = run_onnxruntime(path, inputs)["y"], palmtop.compile(path).run(inputs)["y"]
    errors = np.abs(outputs - expected) / np.abs(expected).max()
    assert errors.max() < 0.02
    assert np.mean(errors < 1e-5) > 0.8
    assert layer_types(path).count("uint8") >= layers


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": floats(8, 3, 8, 8)}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
)
def test_static_quantisation(tmp_path, form, activations, weights, per_channel):
    path, is_qdq = tmp_path / "model.onnx", form == QuantFormat.QDQ
    kinds = ["Conv", "MatMul", *["Gemm"] * is_qdq]  # QGemm is not in the standard
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    # Seven-bit weights, because ONNX Runtime's own sums saturate on processors without VNNI.
    quantization.quantize_static(network(), path, Images(), form, kinds, reduce_range=not is_qdq, **options)
    check_quantised(path, layers=5 + is_qdq)


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_quantisation(tmp_path, weights):
    quantization.quantize_dynamic(network(), tmp_path / "model.onnx", weight_type=weights, reduce_range=True)
    check_quantised(tmp_path / "model.onnx", layers=6)


def test_a_scale_along_the_summed_axis_stays_in_floats(tmp_path):
    body = "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear<axis=0>(w, rows) y = MatMul(a, b)"
    stored = {"s": np.float32(0.1), "w": (floats(9, 9) * 30).astype(np.int8), "rows": floats(9) ** 2}
    model, inputs = parse_model("float[n, 9] x", body, **stored), {"x": floats(3, 9)}
    np.testing.assert_allclose(palmtop.compile(model).run(inputs)["y"], run_onnxruntime(model, inputs)["y"], atol=1e-3)
    assert layer_types(model) == ["float32"]


@pytest.mark.models
def test_published_quantised_minilm():
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    ids = np.array([[101, 7592, 2088, 999, 102], [101, 2748, 102, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    (ours,), (theirs,) = palmtop.compile(path).run(inputs).values(), run_onnxruntime(path, inputs).values()
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.995  # one step's difference grows through the layers
    assert layer_types(path) == ["uint8"] * 36


def test_a_float16_file_is_computed_in_float32(tmp_path):
    onnx.save(network(np.float16), tmp_path / "model.onnx")
    x = floats(2, 3, 8, 8).astype(np.float16)
    y = palmtop.compile(tmp_path / "model.onnx").run({"x": x})["y"]
    expected = run_onnxruntime(network(), {"x": x.astype(np.float32)})["y"]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, expected, atol=3e-3 * np.abs(expected).max())
    assert layer_types(tmp_path / "model.onnx") == ["float32"] * 6


def test_only_a_cast_to_float16_rounds():
    body = "h = Cast<to=10>(x) square = Mul(h, h) root = Sqrt(square) y = Cast<to=1>(root)"
    model, x = parse_model("float[n] x", body), np.float32([1.0001, 800.1, 1e5])
    expected = np.float32([1, 800, np.inf])
    np.testing.assert_array_equal(interpret(load(model)[0], {"x": x})["y"], expected, strict=True)
    np.testing.assert_array_equal(palmtop.compile(model).run({"x": x})["y"], expected, strict=True)
