"""BERT, and the models that keep its layout, such as MiniLM and E5."""

from collections.abc import Mapping
from typing import ClassVar

from palmtop.graph import Node, ops
from palmtop.importers.config import Config
from palmtop.importers.families.encoder import TextEncoder
from palmtop.importers.families.layers import (
    LayerSizes,
    embedding,
    layer_norm,
    linear,
    padding_mask,
    self_attention,
    take,
)
from palmtop.importers.families.registry import reads
from palmtop.importers.weights import ModuleWeights


@reads("bert")
class Bert(TextEncoder, LayerSizes):
    prefix = "bert"
    inputs: ClassVar = {"input_ids": None, "attention_mask": 1, "token_type_ids": 0}

    def __init__(self, config: Config) -> None:
        TextEncoder.__init__(self, config)
        config.choice("position_embedding_type", ["absolute"], "absolute")
        self.vocab_size = config.integer("vocab_size", 30522)
        self.type_vocab_size = config.integer("type_vocab_size", 2)
        self.max_position_embeddings = self.max_tokens = config.integer("max_position_embeddings", 512)
        LayerSizes.__init__(self, config)

    def position_ids(self, input_ids: Node) -> Node:
        return ops.Iota(input_ids.shape[1])()

    def embeddings(self, module: ModuleWeights, input_ids: Node, token_type_ids: Node) -> Node:
        width, position_ids = self.hidden_size, self.position_ids(input_ids)
        words = embedding(module / "word_embeddings", input_ids, self.vocab_size, width)
        types = embedding(module / "token_type_embeddings", token_type_ids, self.type_vocab_size, width)
        positions = embedding(module / "position_embeddings", position_ids, self.max_position_embeddings, width)
        total = ops.add(ops.add(words, types), positions, name=module.name)
        return layer_norm(module / "LayerNorm", total, self.layer_norm_eps)

    def output(self, module: ModuleWeights, x: Node, residual: Node) -> Node:
        total = ops.add(linear(module / "dense", x, self.hidden_size), residual, name=module.name)
        return layer_norm(module / "LayerNorm", total, self.layer_norm_eps)

    def layer(self, module: ModuleWeights, x: Node, mask: Node) -> Node:
        projections = ("query", "key", "value")
        attended = self_attention(module / "attention.self", projections, x, mask, self.num_attention_heads)
        x = self.output(module / "attention.output", attended, x)
        intermediate = module / "intermediate"
        wide = self.hidden_act(linear(intermediate / "dense", x, self.intermediate_size), name=intermediate.name)
        return self.output(module / "output", wide, x)

    def encode(self, encoder: ModuleWeights, inputs: Mapping[str, Node]) -> Node:
        x = self.embeddings(encoder / "embeddings", inputs["input_ids"], inputs["token_type_ids"])
        mask = padding_mask(inputs["attention_mask"])
        for number in range(self.num_hidden_layers):
            x = self.layer(encoder / f"encoder.layer.{number}", x, mask)
        return x

    def pool(self, module: ModuleWeights, hidden: Node) -> Node:
        return ops.tanh(linear(module / "dense", take(hidden, 1, 0), self.hidden_size), name=module.name)

    def bare_outputs(self, encoder: ModuleWeights, hidden: Node) -> dict[str, Node]:
        outputs = super().bare_outputs(encoder, hidden)
        if "pooler" in encoder:
            outputs["pooler_output"] = self.pool(encoder / "pooler", hidden)
        return outputs

    def classify(self, checkpoint: ModuleWeights, encoder: ModuleWeights, hidden: Node) -> Node:
        return linear(checkpoint / "classifier", self.pool(encoder / "pooler", hidden))
