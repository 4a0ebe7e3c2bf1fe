"""The layers that families share. Each takes the weights of one module, and names its node after that module."""

from collections.abc import Callable, Mapping

import numpy as np

from palmtop.graph import FLOAT32, Node, constant, dims, ops
from palmtop.importers.config import Config
from palmtop.importers.weights import ModuleWeights

ACTIVATIONS: Mapping[str, Callable[..., Node]] = {
    "gelu": ops.Gelu(),
    "gelu_fast": ops.Gelu(approximate=True),
    "gelu_new": ops.Gelu(approximate=True),
    "gelu_pytorch_tanh": ops.Gelu(approximate=True),
    "relu": ops.relu,
    "silu": ops.silu,
    "swish": ops.silu,
}


class LayerSizes:
    """The keys of `config.json` that BERT and ViT share, with transformers' defaults."""

    def __init__(self, config: Config) -> None:
        self.hidden_size = config.integer("hidden_size", 768)
        self.intermediate_size = config.integer("intermediate_size", 3072)
        self.num_hidden_layers = config.integer("num_hidden_layers", 12, minimum=0)
        self.num_attention_heads = config.integer("num_attention_heads", 12)
        self.layer_norm_eps = config.number("layer_norm_eps", 1e-12)
        self.hidden_act = ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "gelu")]
        if self.hidden_size % self.num_attention_heads:
            raise config.invalid("num_attention_heads", f"a divisor of hidden_size ({self.hidden_size})")


def embedding(module: ModuleWeights, ids: Node, rows: int, width: int) -> Node:
    return ops.Gather()(module.tensor("weight", rows, width), ids, name=module.name)


def linear(module: ModuleWeights, x: Node, out_features: int | None = None, *, has_bias: bool = True) -> Node:
    """A fully connected layer. If `out_features` is not given, the shape of the stored weight decides it."""
    weight = module.tensor("weight", out_features, x.shape[-1])
    rows = dims.fixed(weight.shape[0])
    bias = module.tensor("bias", rows) if has_bias else constant(np.zeros(rows, FLOAT32))
    return ops.Linear()(x, weight, bias, name=module.name)


def layer_norm(module: ModuleWeights, x: Node, epsilon: float) -> Node:
    gamma, beta = (module.tensor(name, x.shape[-1]) for name in ("weight", "bias"))
    return ops.LayerNorm(epsilon)(x, gamma, beta, name=module.name)


def padding_mask(attention_mask: Node) -> Node:
    """The mask that attention adds to its scores: 0 for a real token, and the lowest float for padding."""
    batch, tokens = attention_mask.shape
    lowest, zero = constant(np.finfo(FLOAT32).min), constant(0, FLOAT32)
    mask = ops.where(ops.equal(attention_mask, 0), lowest, zero, name="attention_mask")
    return ops.Reshape((batch, 1, 1, tokens))(mask)


def self_attention(
    module: ModuleWeights, projections: tuple[str, str, str], x: Node, mask: Node | None, heads: int
) -> Node:
    """Multi-head attention, without the output projection. `projections` names the query, key and value layers."""
    batch, tokens, width = x.shape
    assert isinstance(width, int)
    split = ops.Reshape((batch, tokens, heads, width // heads))
    swap = ops.Transpose((0, 2, 1, 3))
    query, key, value = (swap(split(linear(module / name, x, width))) for name in projections)
    masks = () if mask is None else (mask,)
    attended = ops.Attention(scale=(width // heads) ** -0.5)(query, key, value, *masks, name=module.name)
    return ops.Reshape(x.shape)(swap(attended))


def take(x: Node, axis: int, index: int) -> Node:
    """Select one index along an axis, and drop that axis."""
    return ops.Reshape((*x.shape[:axis], *x.shape[axis + 1 :]))(ops.Slice(axis, index, 1)(x))
