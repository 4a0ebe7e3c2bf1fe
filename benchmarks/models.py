"""The text models and their inputs.

Converters import this in environments without palmtop, so each function imports what it uses.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from benchmarks.engine import TEXT, Inputs

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from benchmarks.cache import Cache

AXES = ("batch", "length")
FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert")
SCORED_TEXTS = 32
CALIBRATION_LENGTH = 384


@dataclass(frozen=True)
class TextEncoder:
    """A Hugging Face encoder without a head. Its output is the last hidden state."""

    kind: ClassVar[str] = TEXT
    name: str
    layers: int
    heads: int
    width: int
    feed_forward: int
    input_names: tuple[str, ...]

    @classmethod
    def from_hub(cls, name: str) -> TextEncoder:
        config = config_of(name)
        inputs = ("input_ids", "attention_mask", "token_type_ids")
        if config["model_type"] == "distilbert":
            return cls(name, config["n_layers"], config["n_heads"], config["dim"], config["hidden_dim"], inputs[:2])
        keys = ("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size")
        layers, heads, width, feed_forward = (config[key] for key in keys)
        return cls(name, layers, heads, width, feed_forward, inputs)

    @property
    def lengths(self) -> range:
        """From one word between the two special tokens to the end of the position table."""
        config = config_of(self.name)
        reserved = config["pad_token_id"] + 1 if "roberta" in config["model_type"] else 0
        return range(3, config["max_position_embeddings"] - reserved + 1)

    def torch_module(self) -> Any:
        import torch
        from transformers import AutoModel

        names = self.input_names

        class LastHiddenState(torch.nn.Module):
            def __init__(self, encoder: torch.nn.Module) -> None:
                super().__init__()
                self.encoder = encoder

            def forward(self, *inputs: torch.Tensor) -> Any:
                return self.encoder(**dict(zip(names, inputs, strict=True))).last_hidden_state

        return LastHiddenState(AutoModel.from_pretrained(self.name, attn_implementation="eager")).eval()

    def onnx_file(self, cache: Cache) -> Path:
        return cache.converted("model.onnx", ("torch", "transformers"), write_onnx, self)

    def encode(self, texts: Sequence[str], length: int, *, pad: bool = True) -> Inputs:
        """One batch, cut and padded to `length` tokens."""
        tokenizer, pad_id = tokenizer_of(self.name)
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length if pad else None, pad_id=pad_id)
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(row, fields[name]) for row in rows], np.int64) for name in self.input_names}

    def calibration_inputs(self) -> list[Inputs]:
        """Texts that are never scored, without padding, which would only widen the ranges."""
        return [self.encode([text], CALIBRATION_LENGTH, pad=False) for text in split_texts()[1]]


@dataclass(frozen=True)
class Case:
    """A model at one shape."""

    model: TextEncoder
    batch: int
    length: int

    def __str__(self) -> str:
        return f"{self.model.name}, {self.batch} x {self.length} tokens"

    @property
    def shape(self) -> str:
        return f"{self.batch}x{self.length}"

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(AXES, (self.batch, self.length), strict=True))

    @property
    def linear_operations(self) -> int:
        """A multiply-add counts as two. Each layer has four projections and two feed-forward matrices."""
        model = self.model
        return 2 * self.batch * self.length * model.layers * model.width * (4 * model.width + 2 * model.feed_forward)

    @property
    def attention_operations(self) -> int:
        """The two products: queries by keys, and weights by values."""
        return 2 * 2 * self.batch * self.length**2 * self.model.layers * self.model.width

    def timed_inputs(self) -> Inputs:
        """Real text that fills every row, so that no engine gains by skipping padding."""
        return self.model.encode([split_texts()[0][-1]] * self.batch, self.length)

    def scored_inputs(self) -> list[Inputs]:
        """Batches of real texts, from the shortest to the longest. The last is filled up from the start."""
        texts = split_texts()[0]
        return [
            self.model.encode([texts[(start + row) % len(texts)] for row in range(self.batch)], self.length)
            for start in range(0, len(texts), self.batch)
        ]

    def calibration_inputs(self) -> list[Inputs]:
        return self.model.calibration_inputs()

    def example_inputs(self) -> Inputs:
        """Inputs to trace with. They have padding, so that no exporter leaves the mask out."""
        inputs = {name: np.zeros((self.batch, self.length), np.int64) for name in self.model.input_names}
        inputs["attention_mask"][:, :-1] = 1
        return inputs


@functools.cache
def split_texts() -> tuple[list[str], list[str]]:
    """The built-in texts by length: those to score, evenly spread from the shortest to the longest, and the rest."""
    from palmtop.inputs.samples import sample_texts

    texts = sorted(sample_texts(), key=len)
    scored = [texts[round(index)] for index in np.linspace(0, len(texts) - 1, SCORED_TEXTS)]
    return scored, [text for text in texts if text not in scored]


@functools.cache
def tokenizer_of(model: str) -> tuple[Tokenizer, int]:
    """The model's tokenizer and the id that it pads with."""
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(hub_file(model, "tokenizer.json"))), config_of(model)["pad_token_id"]


def config_of(model: str) -> Any:
    return json.loads(hub_file(model, "config.json").read_text(encoding="utf-8"))


def hub_file(model: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))


def write_onnx(target: Path, model: TextEncoder) -> None:
    import torch

    example = Case(model, batch=2, length=8).example_inputs()
    torch.onnx.export(
        model.torch_module(),
        tuple(torch.from_numpy(array) for array in example.values()),
        target,
        input_names=list(model.input_names),
        output_names=["last_hidden_state"],
        dynamic_axes={name: dict(enumerate(AXES)) for name in (*model.input_names, "last_hidden_state")},
        opset_version=17,
        dynamo=False,
    )
