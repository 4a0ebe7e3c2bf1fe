"""MobileNetV3, as timm saves it."""

from collections.abc import Callable
from typing import NamedTuple

from palmtop.graph import Node, ops
from palmtop.importers.families.image_layers import batch_norm, conv, global_average_pool
from palmtop.importers.families.registry import reads
from palmtop.importers.families.timm import TimmClassifier
from palmtop.importers.weights import ModuleWeights


class Stage(NamedTuple):
    """A run of similar blocks. Only the first has the `stride`, and the others have a stride of 1."""

    blocks: int
    kernel_size: int
    stride: int
    activation: Callable[[Node], Node]
    has_squeeze_excite: bool = False


SMALL = (
    Stage(1, 3, 2, ops.relu, has_squeeze_excite=True),
    Stage(2, 3, 2, ops.relu),
    Stage(3, 5, 2, ops.hard_swish, has_squeeze_excite=True),
    Stage(2, 5, 1, ops.hard_swish, has_squeeze_excite=True),
    Stage(3, 5, 2, ops.hard_swish, has_squeeze_excite=True),
)
LARGE = (
    Stage(1, 3, 1, ops.relu),
    Stage(2, 3, 2, ops.relu),
    Stage(3, 5, 2, ops.relu, has_squeeze_excite=True),
    Stage(4, 3, 2, ops.hard_swish),
    Stage(2, 3, 1, ops.hard_swish, has_squeeze_excite=True),
    Stage(3, 5, 2, ops.hard_swish, has_squeeze_excite=True),
)
STAGES = {
    **{f"mobilenetv3_small_{width}": SMALL for width in ("050", "075", "100")},
    **{f"mobilenetv3_large_{width}": LARGE for width in ("075", "100")},
}


def squeeze_excite(module: ModuleWeights, x: Node) -> Node:
    narrow = ops.relu(conv(module / "conv_reduce", global_average_pool(x), bias=True))
    return ops.mul(x, ops.hard_sigmoid(conv(module / "conv_expand", narrow, x.shape[3], bias=True)), name=module.name)


def depthwise(module: ModuleWeights, norm: str, x: Node, stage: Stage, stride: int) -> Node:
    channels = x.shape[3]
    assert isinstance(channels, int)
    x = conv(module / "conv_dw", x, channels, kernel_size=stage.kernel_size, stride=stride, groups=channels)
    x = stage.activation(batch_norm(module / norm, x))
    return squeeze_excite(module / "se", x) if stage.has_squeeze_excite else x


def separable(module: ModuleWeights, x: Node, stage: Stage, stride: int) -> Node:
    return batch_norm(module / "bn2", conv(module / "conv_pw", depthwise(module, "bn1", x, stage, stride)))


def inverted_bottleneck(module: ModuleWeights, x: Node, stage: Stage, stride: int) -> Node:
    wide = stage.activation(batch_norm(module / "bn1", conv(module / "conv_pw", x)))
    return batch_norm(module / "bn3", conv(module / "conv_pwl", depthwise(module, "bn2", wide, stage, stride)))


@reads(*STAGES, timm=True)
class MobileNetV3(TimmClassifier):
    classifier = "classifier"

    def features(self, checkpoint: ModuleWeights, image: Node) -> Node:
        stages = STAGES[self.architecture]
        x = ops.hard_swish(
            batch_norm(checkpoint / "bn1", conv(checkpoint / "conv_stem", image, kernel_size=3, stride=2))
        )
        for index, stage in enumerate(stages):
            block = inverted_bottleneck if index else separable
            for number in range(stage.blocks):
                module = checkpoint / f"blocks.{index}.{number}"
                branch = block(module, x, stage, 1 if number else stage.stride)
                x = ops.add(branch, x, name=module.name) if branch.shape == x.shape else branch
        last = checkpoint / f"blocks.{len(stages)}.0"
        x = ops.hard_swish(batch_norm(last / "bn1", conv(last / "conv", x)))
        return ops.hard_swish(conv(checkpoint / "conv_head", global_average_pool(x), bias=True))
