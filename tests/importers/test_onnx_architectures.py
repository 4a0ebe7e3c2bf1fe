"""Tiny exports of architectures that palmtop has no code for give ONNX Runtime's answers, from fused layers."""

import pytest
from onnx_exports import run_onnxruntime

import palmtop
from benchmarks.architectures import ARCHITECTURES, difference, export
from palmtop.graph import ops
from palmtop.importers.onnx import load
from palmtop.passes import optimize

pytestmark = pytest.mark.models

SIZES = (
    {"batch": 3, "length": 19, "height": 64, "width": 96, "samples": 2000},
    {"batch": 1, "length": 1, "height": 45, "width": 33, "samples": 400},
)
ONLY_CONVOLUTIONS = ("convnext", "efficientnet", "mobilenetv2", "regnet")


@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda architecture: architecture.name)
def test_architecture(tmp_path, architecture):
    path = tmp_path / "model.onnx"
    export(path, architecture, tiny=True)
    with palmtop.compile(path) as model:
        for sizes in SIZES:
            inputs = architecture.inputs(seed=1, **sizes)
            assert difference([*model.run(inputs).values()], [*run_onnxruntime(path, inputs).values()]) < 5e-5

    graph = optimize(load(path)[0])
    transposes = [node for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    assert not any(isinstance(node.op, ops.Softmax) for node in graph.nodes)
    if architecture.name in ONLY_CONVOLUTIONS:
        assert [node.inputs for node in transposes] == [graph.inputs]
    else:
        assert any(isinstance(node.op, ops.Attention) for node in graph.nodes)
