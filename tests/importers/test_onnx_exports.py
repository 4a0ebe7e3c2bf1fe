"""Encoders as torch's two exporters write them: right answers, and the same fused layers as their checkpoints."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from checkpoints import make_model, padded_batch
from onnx_exports import export, run_onnxruntime

from palmtop import importers
from palmtop.graph import interpret, ops
from palmtop.graph.dims import as_symbol
from palmtop.graph.graph import ancestors
from palmtop.importers.onnx import load
from palmtop.passes import optimize

pytestmark = pytest.mark.models

EXPORTS = [
    # family, head, attention, exporter, opset, axes, activation
    ("bert", "", "eager", "script", 11, "dynamic", "gelu"),
    ("bert", "", "sdpa", "script", 17, "dynamic", "gelu_new"),
    ("bert", "ForTokenClassification", "sdpa", "script", 17, "static", "gelu"),
    ("bert", "", "sdpa", "dynamo", 18, "dynamic", "gelu"),
    ("bert", "ForQuestionAnswering", "sdpa", "dynamo", 23, "dynamic", "gelu"),
    ("bert", "ForSequenceClassification", "eager", "dynamo", 18, "static", "gelu_pytorch_tanh"),
    ("roberta", "", "eager", "script", 12, "dynamic", "gelu_fast"),
    ("roberta", "ForSequenceClassification", "sdpa", "script", 14, "dynamic", "gelu"),
    ("roberta", "ForQuestionAnswering", "eager", "script", 18, "static", "gelu"),
    ("roberta", "ForTokenClassification", "eager", "dynamo", 20, "dynamic", "gelu"),
    ("roberta", "", "sdpa", "dynamo", 21, "static", "gelu"),
    ("distilbert", "ForQuestionAnswering", "eager", "script", 13, "dynamic", "gelu"),
    ("distilbert", "ForSequenceClassification", "sdpa", "script", 20, "dynamic", "gelu"),
    ("distilbert", "ForTokenClassification", "sdpa", "dynamo", 24, "dynamic", "gelu"),
    ("distilbert", "", "sdpa", "dynamo", 23, "static", "gelu"),
]


def check_answers(path, graphs, inputs, tolerance=2e-5):
    expected = run_onnxruntime(path, inputs)
    for graph in graphs:
        outputs = interpret(graph, inputs)
        assert list(outputs) == list(expected)
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, atol=tolerance, strict=True)


def encoder_layers(graph):
    """The nodes between the first LayerNorm and the last, without the mask's."""
    first, *_, last = (node for node in graph.nodes if isinstance(node.op, ops.LayerNorm))
    masks = [node.inputs[3] for node in graph.nodes if isinstance(node.op, ops.Attention)]
    before = set(ancestors([first, *masks]))
    return [node for node in ancestors([last]) if node not in before and not node.is_constant]


def check_fused(graph, count):
    layers = encoder_layers(graph)
    each = {"Linear": 4, "Attention": 1, "LayerNorm": 2, "Gelu": 1, "add": 2, "Slice": 3, "Reshape": 4, "Transpose": 4}
    assert Counter(node.op.kind for node in layers) == {kind: number * count for kind, number in each.items()}
    read_by_linears = [node.inputs[0].op.kind for node in layers if isinstance(node.op, ops.Linear)]
    assert read_by_linears == ["LayerNorm", "Reshape", "LayerNorm", "Gelu"] * count
    (mask,) = {node.inputs[3] for node in layers if isinstance(node.op, ops.Attention)}
    batch, length = graph.inputs[0].shape
    assert mask.shape == (batch, 1, 1, length)
    assert not any(isinstance(node.op, ops.Gather | ops.Iota | ops.Broadcast) for node in ancestors([mask]))


def outline(graph):
    return [(node.op.kind, node.rank, node.shape[-1]) for node in encoder_layers(graph)]


@pytest.mark.parametrize(("family", "head", "attention", "exporter", "opset", "axes", "activation"), EXPORTS)
def test_export(tmp_path, family, head, attention, exporter, opset, axes, activation):
    model = make_model(family, head, hidden_act=activation)
    model.set_attn_implementation(attention)
    path = export(model, tmp_path / "model.onnx", dynamo=exporter == "dynamo", opset=opset, dynamic=axes == "dynamic")
    graph, _ = load(path)
    optimized = optimize(graph)

    for lengths in [(7, 3), *([(1,), (38, 20, 1)] if axes == "dynamic" else [])]:
        check_answers(path, [graph, optimized], padded_batch(model.config, lengths, seed=1))
    check_fused(optimized, count=2)
    names = [node.name for node in optimized.nodes if isinstance(node.op, ops.Linear)]
    assert names[7].endswith("layer.1.ffn.lin2" if family == "distilbert" else "layer.1.output.dense")
    assert [node.op.default for node in graph.inputs] == [None, 1, 0][: len(graph.inputs)]

    if activation == "gelu":
        model.save_pretrained(tmp_path / "checkpoint")
        from_checkpoint = optimize(importers.load(tmp_path / "checkpoint").graph)
        check_fused(from_checkpoint, count=2)
        assert outline(optimized) == outline(from_checkpoint)

    if axes == "dynamic":
        nothing = {name: array[:0] for name, array in padded_batch(model.config).items()}
        assert {len(array) for array in interpret(optimized, nothing).values()} == {0}
        if family != "roberta":  # which counts positions from the ids, and checks them as it runs
            assert as_symbol(graph.inputs[0].shape[1]).max == model.config.max_position_embeddings


def test_published_minilm():
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    graph, files = load(path)
    optimized = optimize(graph)
    assert files == (path,)
    assert as_symbol(graph.inputs[0].shape[1]).max == 512
    check_fused(optimized, count=6)
    ids = np.array([[101, 7592, 2088, 999, 102], [101, 2748, 102, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    check_answers(path, [optimized], inputs, tolerance=1e-4)
