"""ONNX models for tests, exported from transformers or written as text, and ONNX Runtime's answers for them."""

import warnings

import numpy as np
import onnx
import onnxruntime
from checkpoints import padded_batch


def export(model, path, *, dynamo, opset=None, dynamic=True, lengths=(7, 5)):
    """Write `model` to `path` with transformers' input and output names. `lengths` are the example's rows."""
    import torch

    example = {name: torch.from_numpy(array) for name, array in padded_batch(model.config, lengths).items()}
    names = list(example)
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


def parse_model(inputs, body, outputs="y", opset=18, functions="", **weights):
    """A model in ONNX's text syntax. Outputs are only named, and keywords are initializers."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} test ({inputs}) => ({outputs}) {{ {body} }} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def run_onnxruntime(model, inputs):
    """The outputs of a path or a `ModelProto`, by name, with the graph run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
