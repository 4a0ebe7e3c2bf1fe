"""LiteRT on XNNPACK, converted from torch for each shape and quantised by ai-edge-quantizer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.engine import CNN, TEXT, VIT, Array, Inputs, Job, Loaded, Setting

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.cases import AnyCase

PACKAGES = ("ai-edge-litert",)
FOR_ALL = (Setting("litert", "fp32", "fp32", "plain"), Setting("litert", "int8-dynamic", "int8", "dynamic"))
FOR_TRANSFORMERS = (*FOR_ALL, Setting("litert", "int8-mixed", "int8", "mixed"))
SETTINGS = {TEXT: FOR_TRANSFORMERS, VIT: FOR_TRANSFORMERS, CNN: FOR_ALL}

# These hold LiteRT, pydantic and typing-extensions at older releases, so they get an environment of their own.
# The last two bounds only spare pip a long search.
CONVERTER = ("torch==2.13.0", "litert-torch==0.10.0", "ai-edge-quantizer==0.10.0", "pydantic<2.12", "anyio<4.15")

# Each layer's second feed-forward matrix, whose inputs have the largest outliers, by the name of its torch module.
KEPT_IN_FLOAT = {TEXT: ".*(BertOutput|RobertaOutput|lin2).*", VIT: ".*fc2.*"}


def convert(conversion: str, case: AnyCase, cache: Cache) -> Path:
    plain = cache.converted("plain.tflite", (), write_plain, case, environment=CONVERTER)
    if conversion == "plain":
        return plain
    kept = KEPT_IN_FLOAT[case.model.kind] if conversion == "mixed" else None
    return cache.converted(f"{conversion}.tflite", (), write_quantized, plain, kept, environment=CONVERTER)


def narrowed(array: Array) -> Array:
    """LiteRT's kernels index with 32 bits."""
    return array.astype(np.int32) if array.dtype == np.int64 else array


def write_plain(target: Path, case: AnyCase) -> None:
    import litert_torch
    import torch

    example = tuple(torch.from_numpy(narrowed(array)) for array in case.example_inputs().values())
    module = case.model.torch_module()
    if case.model.kind != TEXT:
        module = litert_torch.to_channel_last_io(module, args=[0]).eval()
        example = tuple(images.permute(0, 2, 3, 1).contiguous() for images in example)
    litert_torch.convert(module, example).export(str(target))


def write_quantized(target: Path, plain: Path, kept_in_float: str | None) -> None:
    from ai_edge_quantizer import Quantizer, recipe

    quantizer = Quantizer(str(plain), recipe.dynamic_wi8_afp32())
    if kept_in_float:
        quantizer.update_quantization_recipe(kept_in_float, "FULLY_CONNECTED", algorithm_key="no_quantize")
    quantizer.quantize().export_model(str(target))


def load(job: Job) -> Loaded:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(job.source, num_threads=job.threads)
    interpreter.allocate_tensors()
    # The converter names the inputs by their position: args_0, args_1 and so on.
    slots = [slot["index"] for slot in sorted(interpreter.get_input_details(), key=lambda slot: slot["name"])]
    output_slot = interpreter.get_output_details()[0]["index"]

    def run(inputs: Inputs) -> Array:
        for slot, array in zip(slots, inputs.values(), strict=True):
            interpreter.set_tensor(slot, narrowed(array))
        interpreter.invoke()
        output: Array = interpreter.get_tensor(output_slot)
        return output

    return Loaded(run, channels_last=all(array.ndim == 4 for array in job.inputs.values()))
