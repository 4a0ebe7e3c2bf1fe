import subprocess
import sys

import numpy as np
import onnx
import pytest
from mil_programs import Reloaded
from onnx_exports import parse_model

import palmtop
from palmtop import PalmtopError

pytestmark = pytest.mark.slow

WEIGHT = np.random.default_rng(0).standard_normal((32, 32), np.float32)


@pytest.fixture
def source(tmp_path):
    model = parse_model('float[batch, length, 32] "it\'s/x"', 'y = MatMul("it\'s/x", w)', w=WEIGHT)
    onnx.save(model, tmp_path / "tiny.onnx")
    return tmp_path / "tiny.onnx"


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_onnx_export_is_checked_and_its_example_runs(source, precision, tmp_path):
    record = palmtop.export(source, target="onnx", precision=precision, output=tmp_path / "out")
    assert not record.why_unchecked
    onnx.checker.check_model(path := tmp_path / "out" / "tiny_model.onnx", full_check=True)
    assert any(node.op_type == "MatMulInteger" for node in onnx.load(path).graph.node) == (precision == "int8")
    printed = subprocess.run([sys.executable, tmp_path / "out" / "example.py"], capture_output=True, check=True).stdout
    assert printed.startswith(b"y (1, 128, 32)")


def test_a_core_ml_export_reloads_and_is_described(source, tmp_path):
    record = palmtop.export(source, target="coreml", precision="fp16", seq_length=9, output=tmp_path / "out")
    assert sys.platform == "darwin" or "could not be run here" in record.why_unchecked
    x = np.ones((2, 3, 32), np.float32)
    result = Reloaded(tmp_path / "out" / "TinyModel.mlpackage").predict({"it_s_x": x})["y"]
    np.testing.assert_allclose(result, x @ WEIGHT, atol=0.02)
    example = (tmp_path / "out" / "Example.swift").read_text()
    assert '"it_s_x": MLMultiArray(MLShapedArray<Float>(repeating: 0, shape: [1, 9, 32]))' in example


@pytest.mark.parametrize("target", ["onnx", "coreml"])
@pytest.mark.parametrize("precision", ["bf16", "auto"])
def test_a_precision_that_the_format_lacks_writes_nothing(source, target, precision, tmp_path):
    inputs = [{"it's/x": np.full((1, 2, 32), number, np.float32)} for number in range(40)]
    with pytest.raises(PalmtopError, match=r"Use one of: fp32|Name a --precision"):
        palmtop.export(source, target=target, precision=precision, inputs=inputs, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()
