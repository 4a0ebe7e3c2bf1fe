"""ResNet, as transformers saves it."""

from palmtop.graph import Graph, Node, ops
from palmtop.importers.config import Config
from palmtop.importers.families.heads import classifies_images
from palmtop.importers.families.image_layers import (
    batch_norm,
    channels_first,
    channels_last,
    conv,
    flatten,
    global_average_pool,
    max_pool,
    pixel_values,
)
from palmtop.importers.families.layers import ACTIVATIONS, linear
from palmtop.importers.families.registry import reads
from palmtop.importers.weights import ModuleWeights

REDUCTION = 4  # how many times narrower a bottleneck is inside


def conv_norm(module: ModuleWeights, x: Node, channels: int, kernel_size: int = 1, stride: int = 1) -> Node:
    """A convolution followed by batch normalisation."""
    return batch_norm(
        module / "normalization", conv(module / "convolution", x, channels, kernel_size=kernel_size, stride=stride)
    )


@reads("resnet")
class ResNet:
    def __init__(self, config: Config) -> None:
        self.classifies = classifies_images(config)
        self.num_channels = config.integer("num_channels", 3)
        self.embedding_size = config.integer("embedding_size", 64)
        self.hidden_sizes = config.integers("hidden_sizes", (256, 512, 1024, 2048))
        self.depths = config.integers("depths", (3, 4, 6, 3), count=len(self.hidden_sizes))
        self.block_type = config.choice("layer_type", ["basic", "bottleneck"], "bottleneck")
        self.hidden_act = ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS, "relu")]
        self.downsample_in_first_stage = config.flag("downsample_in_first_stage", False)
        self.downsample_in_bottleneck = config.flag("downsample_in_bottleneck", False)

    def branch(self, module: ModuleWeights, x: Node, channels: int, stride: int) -> Node:
        """Inside a branch the activation is ReLU, whatever `hidden_act` says."""
        if self.block_type == "basic":
            return conv_norm(module / "1", ops.relu(conv_norm(module / "0", x, channels, 3, stride)), channels, 3)
        stride_1x1, stride_3x3 = (stride, 1) if self.downsample_in_bottleneck else (1, stride)
        x = ops.relu(conv_norm(module / "0", x, channels // REDUCTION, 1, stride_1x1))
        x = ops.relu(conv_norm(module / "1", x, channels // REDUCTION, 3, stride_3x3))
        return conv_norm(module / "2", x, channels)

    def block(self, module: ModuleWeights, x: Node, channels: int, stride: int) -> Node:
        """A residual block. The checkpoint lists blocks under `layers`, and calls a block's branch `layer`."""
        keeps_shape = stride == 1 and x.shape[3] == channels
        shortcut = x if keeps_shape else conv_norm(module / "shortcut", x, channels, 1, stride)
        return self.hidden_act(ops.add(self.branch(module / "layer", x, channels, stride), shortcut), name=module.name)

    def build(self, checkpoint: ModuleWeights) -> Graph:
        pixels = pixel_values(self.num_channels)
        body = checkpoint / "resnet" if "resnet" in checkpoint else checkpoint
        x = conv_norm(body / "embedder.embedder", channels_last(pixels), self.embedding_size, kernel_size=7, stride=2)
        x = max_pool(body / "embedder.pooler", self.hidden_act(x), kernel_size=3, stride=2)
        for stage, (channels, depth) in enumerate(zip(self.hidden_sizes, self.depths, strict=True)):
            for number in range(depth):
                stride = 2 if number == 0 and (stage > 0 or self.downsample_in_first_stage) else 1
                x = self.block(body / f"encoder.stages.{stage}.layers.{number}", x, channels, stride)
        if self.classifies:
            return Graph((pixels,), {"logits": linear(checkpoint / "classifier.1", flatten(global_average_pool(x)))})
        return Graph(
            (pixels,), {"last_hidden_state": channels_first(x), "pooler_output": channels_first(global_average_pool(x))}
        )
