"""ResNet, as timm saves it."""

from palmtop.graph import Node, ops
from palmtop.importers.families.image_layers import batch_norm, conv, global_average_pool, max_pool
from palmtop.importers.families.registry import reads
from palmtop.importers.families.timm import TimmClassifier
from palmtop.importers.weights import ModuleWeights


def basic(module: ModuleWeights, x: Node, stride: int) -> Node:
    x = ops.relu(batch_norm(module / "bn1", conv(module / "conv1", x, kernel_size=3, stride=stride)))
    return batch_norm(module / "bn2", conv(module / "conv2", x, kernel_size=3))


def bottleneck(module: ModuleWeights, x: Node, stride: int) -> Node:
    x = ops.relu(batch_norm(module / "bn1", conv(module / "conv1", x)))
    x = ops.relu(batch_norm(module / "bn2", conv(module / "conv2", x, kernel_size=3, stride=stride)))
    return batch_norm(module / "bn3", conv(module / "conv3", x))


# Each architecture's residual branch, and how many blocks each stage has.
LAYOUTS = {
    "resnet18": (basic, (2, 2, 2, 2)),
    "resnet26": (bottleneck, (2, 2, 2, 2)),
    "resnet34": (basic, (3, 4, 6, 3)),
    "resnet50": (bottleneck, (3, 4, 6, 3)),
    "resnet101": (bottleneck, (3, 4, 23, 3)),
    "resnet152": (bottleneck, (3, 8, 36, 3)),
}


@reads(*LAYOUTS, timm=True)
class TimmResNet(TimmClassifier):
    classifier = "fc"

    def block(self, module: ModuleWeights, x: Node, stride: int) -> Node:
        build_branch, _ = LAYOUTS[self.architecture]
        branch = build_branch(module, x, stride)
        if branch.shape != x.shape:
            x = batch_norm(module / "downsample.1", conv(module / "downsample.0", x, branch.shape[3], stride=stride))
        return ops.relu(ops.add(branch, x), name=module.name)

    def features(self, checkpoint: ModuleWeights, image: Node) -> Node:
        x = ops.relu(batch_norm(checkpoint / "bn1", conv(checkpoint / "conv1", image, kernel_size=7, stride=2)))
        x = max_pool(checkpoint / "maxpool", x, kernel_size=3, stride=2)
        _, depths = LAYOUTS[self.architecture]
        for stage, depth in enumerate(depths, 1):
            for number in range(depth):
                x = self.block(checkpoint / f"layer{stage}.{number}", x, 2 if number == 0 and stage > 1 else 1)
        return global_average_pool(x)
