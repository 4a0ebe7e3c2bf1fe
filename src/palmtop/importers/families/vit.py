"""The Vision Transformer: an encoder whose tokens are the patches of an image of one fixed size."""

from palmtop.graph import Graph, Node, ops
from palmtop.importers.config import Config
from palmtop.importers.families.heads import classifies_images
from palmtop.importers.families.image_layers import channels_last, conv_weight, pixel_values
from palmtop.importers.families.layers import LayerSizes, layer_norm, linear, self_attention, take
from palmtop.importers.families.registry import reads
from palmtop.importers.weights import ModuleWeights


@reads("vit")
class Vit(LayerSizes):
    def __init__(self, config: Config) -> None:
        self.classifies = classifies_images(config)
        self.num_channels = config.integer("num_channels", 3)
        self.image_size = config.integers("image_size", 224, count=2)
        self.patch_size = config.integers("patch_size", 16, count=2)
        super().__init__(config)
        config.choice("pooler_act", ["tanh"], "tanh")
        if not config.flag("qkv_bias", True):
            raise config.unsupported("qkv_bias")

    def patches(self, module: ModuleWeights, image: Node) -> Node:
        sides = zip(self.image_size, self.patch_size, strict=True)
        window = ops.Window(*(ops.WindowAxis(size // patch, kernel_size=patch, stride=patch) for size, patch in sides))
        weight = conv_weight(module, self.hidden_size, self.num_channels, *self.patch_size)
        grid = ops.Conv(window=window)(image, weight, module.tensor("bias", self.hidden_size), name=module.name)
        batch, rows, columns, width = grid.shape
        return ops.Reshape((batch, rows * columns, width))(grid)

    def embeddings(self, module: ModuleWeights, image: Node) -> Node:
        patches = self.patches(module / "patch_embeddings.projection", image)
        cls_token = ops.Broadcast((image.shape[0], 1, self.hidden_size))(
            module.tensor("cls_token", 1, 1, self.hidden_size)
        )
        tokens = ops.Concat(1)(cls_token, patches)
        return ops.add(tokens, module.tensor("position_embeddings", 1, *tokens.shape[1:]), name=module.name)

    def output(self, module: ModuleWeights, x: Node, residual: Node) -> Node:
        return ops.add(linear(module / "dense", x, self.hidden_size), residual, name=module.name)

    def layer(self, module: ModuleWeights, x: Node) -> Node:
        normalised = layer_norm(module / "layernorm_before", x, self.layer_norm_eps)
        projections = ("query", "key", "value")
        attended = self_attention(
            module / "attention.attention", projections, normalised, None, self.num_attention_heads
        )
        x = self.output(module / "attention.output", attended, x)
        normalised = layer_norm(module / "layernorm_after", x, self.layer_norm_eps)
        intermediate = module / "intermediate"
        wide = self.hidden_act(
            linear(intermediate / "dense", normalised, self.intermediate_size), name=intermediate.name
        )
        return self.output(module / "output", wide, x)

    def build(self, checkpoint: ModuleWeights) -> Graph:
        pixels = pixel_values(self.num_channels, self.image_size)
        encoder = checkpoint / "vit" if "vit" in checkpoint else checkpoint
        x = self.embeddings(encoder / "embeddings", channels_last(pixels))
        for number in range(self.num_hidden_layers):
            x = self.layer(encoder / f"encoder.layer.{number}", x)
        hidden = layer_norm(encoder / "layernorm", x, self.layer_norm_eps)
        if self.classifies:
            return Graph((pixels,), {"logits": linear(checkpoint / "classifier", take(hidden, 1, 0))})
        outputs = {"last_hidden_state": hidden}
        if "pooler" in encoder:
            outputs["pooler_output"] = ops.tanh(linear(encoder / "pooler.dense", take(hidden, 1, 0)))
        return Graph((pixels,), outputs)
