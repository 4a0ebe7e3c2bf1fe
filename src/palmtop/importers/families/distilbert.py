"""DistilBERT: no token types and no pooler."""

from collections.abc import Mapping
from typing import ClassVar

from palmtop.graph import Node, ops
from palmtop.importers.config import Config
from palmtop.importers.families.encoder import TextEncoder
from palmtop.importers.families.layers import (
    ACTIVATIONS,
    embedding,
    layer_norm,
    linear,
    padding_mask,
    self_attention,
    take,
)
from palmtop.importers.families.registry import reads
from palmtop.importers.weights import ModuleWeights

EPSILON = 1e-12  # fixed in transformers, whatever the configuration says


@reads("distilbert")
class DistilBert(TextEncoder):
    prefix = "distilbert"
    inputs: ClassVar = {"input_ids": None, "attention_mask": 1}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.vocab_size = config.integer("vocab_size", 30522)
        self.max_tokens = config.integer("max_position_embeddings", 512)
        self.dim = config.integer("dim", 768)
        self.hidden_dim = config.integer("hidden_dim", 3072)
        self.n_layers = config.integer("n_layers", 6, minimum=0)
        self.n_heads = config.integer("n_heads", 12)
        self.activation = ACTIVATIONS[config.choice("activation", ACTIVATIONS, "gelu")]
        if self.dim % self.n_heads:
            raise config.invalid("n_heads", f"a divisor of dim ({self.dim})")

    def embeddings(self, module: ModuleWeights, input_ids: Node) -> Node:
        """`sinusoidal_pos_embds` only says how the position table was filled; the checkpoint holds it either way."""
        words = embedding(module / "word_embeddings", input_ids, self.vocab_size, self.dim)
        positions = embedding(module / "position_embeddings", ops.Iota(input_ids.shape[1])(), self.max_tokens, self.dim)
        return layer_norm(module / "LayerNorm", ops.add(words, positions, name=module.name), EPSILON)

    def attention(self, module: ModuleWeights, x: Node, mask: Node) -> Node:
        attended = self_attention(module, ("q_lin", "k_lin", "v_lin"), x, mask, self.n_heads)
        return linear(module / "out_lin", attended, self.dim)

    def ffn(self, module: ModuleWeights, x: Node) -> Node:
        wide = self.activation(linear(module / "lin1", x, self.hidden_dim), name=module.name)
        return linear(module / "lin2", wide, self.dim)

    def layer(self, module: ModuleWeights, x: Node, mask: Node) -> Node:
        x = layer_norm(module / "sa_layer_norm", ops.add(self.attention(module / "attention", x, mask), x), EPSILON)
        return layer_norm(module / "output_layer_norm", ops.add(self.ffn(module / "ffn", x), x), EPSILON)

    def encode(self, encoder: ModuleWeights, inputs: Mapping[str, Node]) -> Node:
        x = self.embeddings(encoder / "embeddings", inputs["input_ids"])
        mask = padding_mask(inputs["attention_mask"])
        for number in range(self.n_layers):
            x = self.layer(encoder / f"transformer.layer.{number}", x, mask)
        return x

    def classify(self, checkpoint: ModuleWeights, encoder: ModuleWeights, hidden: Node) -> Node:
        pooled = ops.relu(linear(checkpoint / "pre_classifier", take(hidden, 1, 0), self.dim))
        return linear(checkpoint / "classifier", pooled)
