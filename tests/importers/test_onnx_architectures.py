"""Tiny exports of architectures that palmtop has no code for give ONNX Runtime's answers, from fused layers."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from onnx_exports import run_onnxruntime

import palmtop
from benchmarks.architectures import ARCHITECTURES, build, difference, export
from palmtop.graph import ops
from palmtop.importers.onnx import load
from palmtop.passes import optimize

pytestmark = pytest.mark.models

SIZES = (
    {"batch": 3, "length": 19, "height": 64, "width": 96, "samples": 2000},
    {"batch": 1, "length": 1, "height": 45, "width": 33, "samples": 400},
)
ONLY_CONVOLUTIONS = ("convnext", "efficientnet", "mobilenetv2", "regnet")


BY_NAME = {architecture.name: architecture for architecture in ARCHITECTURES}
EAGER = [
    replace(BY_NAME[name], name=f"{name}-eager", tiny=BY_NAME[name].tiny | {"attn_implementation": "eager"})
    for name in ("gpt2", "llama", "t5-encoder", "whisper")
]


@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *EAGER], ids=lambda architecture: architecture.name)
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


@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_decoding_with_a_cache(tmp_path, name):
    import torch
    from transformers import DynamicCache

    architecture = replace(BY_NAME[name], tiny=BY_NAME[name].tiny | {"num_hidden_layers": 1})
    prompt = {key: torch.from_numpy(x) for key, x in architecture.inputs(batch=2, length=3).items()}
    decoder = build(architecture, prompt, tiny=True)

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = decoder

        def forward(self, ids, mask, keys, values):
            result = self.decoder(ids, attention_mask=mask, past_key_values=DynamicCache([(keys, values)]))
            (layer,) = result.past_key_values.layers
            return result.logits, layer.keys, layer.values

    names, cached = ["input_ids", "attention_mask", "keys", "values"], {0: "batch", 2: "past_length"}
    axes = dict(zip(names, ({0: "batch", 1: "length"}, {0: "batch", 1: "total"}, cached, cached), strict=True))
    path, cache = tmp_path / "model.onnx", decoder(**prompt).past_key_values.layers[0].keys.detach()
    example = (prompt["input_ids"], torch.ones(2, 6, dtype=torch.int64), cache, cache + 1)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Step().eval(), example, path, dynamo=False, input_names=names, dynamic_axes=axes)

    model = palmtop.compile(path)
    keys = values = cache.numpy()[:, :, :0]
    for length in (4, 1, 1):
        ids, mask = np.full((2, length), 7 + keys.shape[2]), np.ones((2, keys.shape[2] + length), np.int64)
        inputs = dict(zip(names, (ids, mask, keys, values), strict=True))
        logits, keys, values = model.run(inputs).values()
        assert difference([logits, keys, values], [*run_onnxruntime(path, inputs).values()]) < 5e-5
    assert any(isinstance(node.op, ops.Attention) for node in optimize(load(path)[0]).nodes)
