"""Small models on disk, written without torch."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx_exports import parse_model
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

WIDTH = 256  # too wide for the passes to hold its weights in memory
VOCABULARY = 8192
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 16384\n"


def save_scaling(path, factor=1, *, external=False, width=WIDTH):
    """An ONNX model that multiplies `x` by the factor. Its external data is in `weights.data`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    model = parse_model(f"float[N, {width}] x", "y = MatMul(x, w)", w=factor * np.eye(width, dtype=np.float32))
    onnx.save(model, path, save_as_external_data=external, location="weights.data", size_threshold=0)
    return path


def save_encoder(folder, *, sharded=False):
    """A one-layer BERT."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    sizes = ("hidden_size", "intermediate_size", "max_position_embeddings", "type_vocab_size")
    config = dict.fromkeys(sizes, 8) | {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": VOCABULARY}))

    attention = ("attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense")
    layers = [f"encoder.layer.0.{name}" for name in (*attention, "intermediate.dense", "output.dense")]
    norms = [
        f"{name}.LayerNorm" for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output")
    ]
    tables = [f"embeddings.{name}_embeddings" for name in ("position", "token_type")]
    tensors = {f"{name}.weight": np.eye(8, dtype=np.float32) for name in layers + tables}
    tensors |= {f"{name}.weight": np.ones(8, np.float32) for name in norms}
    tensors |= {f"{name}.bias": np.zeros(8, np.float32) for name in layers + norms}
    tensors["embeddings.word_embeddings.weight"] = np.eye(VOCABULARY, 8, dtype=np.float32)
    save_file(tensors, folder / ("shard.safetensors" if sharded else "model.safetensors"))
    if sharded:
        index = {"weight_map": dict.fromkeys(tensors, "shard.safetensors")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def save_tokenizer(folder):
    Tokenizer(models.WordLevel({"?": 0, "tea": 1}, unk_token="?")).save(str(Path(folder, "tokenizer.json")))
