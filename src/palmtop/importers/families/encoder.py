"""What text encoders have in common: their inputs, their heads and the names of their outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from palmtop.graph import INT64, Graph, Input, Node, symbol
from palmtop.importers.config import Config
from palmtop.importers.families.heads import read_architecture
from palmtop.importers.families.layers import linear, take
from palmtop.importers.weights import ModuleWeights

# The endings of the class names in `architectures`. A language-model head is dropped, which leaves the bare encoder.
_HEADS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")
_BARE = ("Model", "ForMaskedLM", "ForPreTraining")


class TextEncoder(ABC):
    prefix: ClassVar[str]
    """The module that holds the encoder in a checkpoint with a head."""
    inputs: ClassVar[Mapping[str, int | None]]
    """The inputs' names, in transformers' order. Each maps to its default value, or to None if it is required."""
    max_tokens: int
    """The most tokens that the position table has room for."""

    def __init__(self, config: Config) -> None:
        config.refuse("is_decoder", "is_causal", "add_cross_attention", "pruned_heads")
        self.architecture = read_architecture(config, _BARE + _HEADS)

    @abstractmethod
    def encode(self, encoder: ModuleWeights, inputs: Mapping[str, Node]) -> Node:
        """The last hidden state, of shape [batch, sequence, width]."""

    @abstractmethod
    def classify(self, checkpoint: ModuleWeights, encoder: ModuleWeights, hidden: Node) -> Node:
        """The logits of the sequence classification head, of shape [batch, classes]."""

    def bare_outputs(self, encoder: ModuleWeights, hidden: Node) -> dict[str, Node]:
        return {"last_hidden_state": hidden}

    def build(self, checkpoint: ModuleWeights) -> Graph:
        shape = (symbol("batch", min=0), symbol("sequence", max=self.max_tokens))
        inputs = {name: Input(name, INT64, shape, default)(name=name) for name, default in self.inputs.items()}
        encoder = checkpoint / self.prefix if self.prefix in checkpoint else checkpoint
        return Graph(tuple(inputs.values()), self._outputs(checkpoint, encoder, self.encode(encoder, inputs)))

    def _outputs(self, checkpoint: ModuleWeights, encoder: ModuleWeights, hidden: Node) -> dict[str, Node]:
        if self.architecture.endswith("ForSequenceClassification"):
            return {"logits": self.classify(checkpoint, encoder, hidden)}
        if self.architecture.endswith("ForTokenClassification"):
            return {"logits": linear(checkpoint / "classifier", hidden)}
        if self.architecture.endswith("ForQuestionAnswering"):
            logits = linear(checkpoint / "qa_outputs", hidden, 2)
            return {"start_logits": take(logits, 2, 0), "end_logits": take(logits, 2, 1)}
        return self.bare_outputs(encoder, hidden)
