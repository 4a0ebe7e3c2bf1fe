"""Exports transformers' text encoders to ONNX the ways users do, and runs ONNX files in ONNX Runtime."""

import warnings

import numpy as np
import onnxruntime


def tiny_encoder(family="bert", head="AutoModel", attention="sdpa", **settings):
    """A two-layer model whose every parameter is random, so that no bias or gain can be dropped unnoticed."""
    import torch
    import transformers

    sizes = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 40, "hidden_dim" if family == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(family, **(sizes | settings))
    model = getattr(transformers, head).from_config(config, attn_implementation=attention).eval()
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * 0.3)
    return model


def text_inputs(names, batch, length):
    """Seeded inputs of a text encoder. Each row after the first has more padding than the one before."""
    random = np.random.default_rng(0)
    real = np.arange(length) < np.maximum(length - 2 * np.arange(batch), 1)[:, None]
    inputs = {
        "input_ids": np.where(real, random.integers(3, 100, (batch, length)), 1),
        "attention_mask": real.astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }
    return {name: inputs[name] for name in names}


def export(model, path, *, dynamo, opset=None, dynamic=True, shape=(2, 7)):
    """Write `model` to `path` with transformers' input and output names. `shape` is the example's batch and length."""
    import torch

    names = ["input_ids", "attention_mask"]
    if getattr(model.config, "type_vocab_size", 0) > 1:
        names.append("token_type_ids")
    example = {name: torch.from_numpy(array) for name, array in text_inputs(names, *shape).items()}
    outputs = list(model(**example))

    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, token_type_ids=None):
            given = dict(zip(names, (input_ids, attention_mask, token_type_ids), strict=False))
            return self.model(**given).to_tuple()

    options = {"input_names": names, "output_names": outputs, "opset_version": opset, "verbose": False}
    if dynamic:
        axes = {name: {0: "batch", 1: "sequence"} for name in names}
        options["dynamic_shapes" if dynamo else "dynamic_axes"] = axes
    with warnings.catch_warnings(action="ignore"):  # tracing warns about every branch in transformers
        torch.onnx.export(Positional().eval(), tuple(example.values()), path, dynamo=dynamo, **options)
    return path


def run_onnxruntime(model, inputs):
    """The outputs of a path or a `ModelProto`, by name, with the graph run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
