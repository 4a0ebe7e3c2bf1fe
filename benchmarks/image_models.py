"""The image models and their inputs.

Converters import this in environments without palmtop, so each function imports what it uses.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.engine import CNN, VIT, Array, Inputs
from benchmarks.models import config_of
from benchmarks.timm_import import import_timm

if TYPE_CHECKING:
    from benchmarks.cache import Cache

INPUT = "pixel_values"


@dataclass(frozen=True)
class ImageClassifier:
    """A classifier from transformers or timm, at the size of its preprocessing. Only a ViT has `heads` and `width`."""

    name: str
    kind: str
    size: tuple[int, ...]
    is_timm: bool
    heads: int = 0
    width: int = 0

    @classmethod
    def from_hub(cls, name: str) -> ImageClassifier:
        from palmtop import UnsupportedError, importers

        importers.load(name)  # What palmtop cannot read is not worth converting.
        config, preprocessing = config_of(name), importers.load_preprocessing(name)
        if not preprocessing or not preprocessing.size:
            raise UnsupportedError(f"{name} has no preprocessing that fixes the size of its images.")
        if config.get("model_type") == "vit":
            return cls(name, VIT, preprocessing.size, False, config["num_attention_heads"], config["hidden_size"])
        return cls(name, CNN, preprocessing.size, is_timm="pretrained_cfg" in config)

    def torch_module(self) -> Any:
        if self.is_timm:
            return import_timm().create_model(f"hf-hub:{self.name}", pretrained=True).eval()
        import torch
        from transformers import AutoModelForImageClassification

        class Logits(torch.nn.Module):
            def __init__(self, classifier: torch.nn.Module) -> None:
                super().__init__()
                self.classifier = classifier

            def forward(self, images: torch.Tensor) -> Any:
                return self.classifier(images).logits

        return Logits(AutoModelForImageClassification.from_pretrained(self.name, attn_implementation="eager")).eval()

    def onnx_file(self, cache: Cache) -> Path:
        return cache.converted("model.onnx", ("torch", "transformers"), write_onnx, self)


@dataclass(frozen=True)
class ImageCase:
    """A model at one batch size. `photographs` holds the folders `scored` and `calibration`."""

    model: ImageClassifier
    batch: int
    photographs: Path
    calibration_file: Path

    @classmethod
    def prepare(cls, model: ImageClassifier, batch: int, photographs: Path, cache: Cache) -> ImageCase:
        stack = preprocessed(model.name, photographs / "calibration")[:, None]
        return cls(model, batch, photographs, cache.entry("calibration.npy", stack, lambda to: np.save(to, stack)))

    def __str__(self) -> str:
        return f"{self.model.name}, {self.shape}"

    @property
    def shape(self) -> str:
        return "x".join(map(str, (self.batch, *self.model.size)))

    @property
    def sizes(self) -> dict[str, int]:
        return {"batch": self.batch}

    @property
    def linear_operations(self) -> int:
        """Those of linear layers and direct convolutions. A multiply-add counts as two."""
        return self.batch * operations(self.model)[0]

    @property
    def attention_operations(self) -> int:
        return self.batch * operations(self.model)[1]

    def timed_inputs(self) -> Inputs:
        return self.scored_inputs()[0]

    def scored_inputs(self) -> list[Inputs]:
        """The last batch is filled up from the start."""
        images = preprocessed(self.model.name, self.photographs / "scored")
        starts = range(0, len(images), self.batch)
        return [{INPUT: images.take(range(start, start + self.batch), axis=0, mode="wrap")} for start in starts]

    def calibration_inputs(self) -> list[Inputs]:
        return [{INPUT: image} for image in np.load(self.calibration_file)]

    def example_inputs(self) -> Inputs:
        return {INPUT: np.zeros((self.batch, 3, *self.model.size), np.float32)}


@functools.cache
def preprocessed(model: str, folder: Path) -> Array:
    from palmtop import importers
    from palmtop.importers.photographs import find_photographs

    preprocessing = importers.load_preprocessing(model)
    assert preprocessing
    return np.stack([preprocessing.read(path) for path in find_photographs(folder)])


@functools.cache
def operations(model: ImageClassifier) -> tuple[int, int]:
    """For one image, in layers and in attention, counted on the checkpoint as it is before any pass."""
    from palmtop import importers
    from palmtop.graph import dims, ops

    nodes = importers.load(model.name).graph.nodes
    sizes = {"batch": 1, "height": model.size[0], "width": model.size[1]}
    layers, attention = (
        sum(dims.evaluate(node.op.cost(node), sizes) for node in nodes if isinstance(node.op, kind))
        for kind in (ops.WeightedLayer, ops.Attention)
    )
    return layers, attention


def write_onnx(target: Path, model: ImageClassifier, batch: int | None = None) -> None:
    """Without `batch`, the batch size is free."""
    import torch

    torch.onnx.export(
        model.torch_module(),
        (torch.zeros(batch or 2, 3, *model.size),),
        target,
        input_names=[INPUT],
        output_names=["logits"],
        dynamic_axes=None if batch else {INPUT: {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
