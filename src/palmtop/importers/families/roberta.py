"""RoBERTa and XLM-R: BERT with other position ids and another classification head."""

from palmtop.graph import INT64, Node, ops
from palmtop.importers.config import Config
from palmtop.importers.families.bert import Bert
from palmtop.importers.families.layers import linear
from palmtop.importers.families.registry import reads
from palmtop.importers.weights import ModuleWeights


@reads("roberta", "xlm-roberta")
class Roberta(Bert):
    prefix = "roberta"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.vocab_size = config.integer("vocab_size", 50265)
        self.pad_token_id = config.integer("pad_token_id", 1, minimum=0)
        self.max_tokens = self.max_position_embeddings - self.pad_token_id - 1
        if self.max_tokens < 1:
            raise config.invalid("max_position_embeddings", f"more than pad_token_id + 1 ({self.pad_token_id + 1})")

    def position_ids(self, input_ids: Node) -> Node:
        """Padding has the position `pad_token_id`, and the other tokens count up from the one after it."""
        is_real = ops.Cast(INT64)(ops.bit_not(ops.equal(input_ids, self.pad_token_id)))
        return ops.add(ops.mul(ops.CumSum(1)(is_real), is_real), self.pad_token_id, name="position_ids")

    def classify(self, checkpoint: ModuleWeights, encoder: ModuleWeights, hidden: Node) -> Node:
        return linear(checkpoint / "classifier.out_proj", self.pool(checkpoint / "classifier", hidden))
