"""What timm's classifiers share. Their configuration only names an architecture, so the weights give the widths."""

from abc import ABC, abstractmethod
from typing import ClassVar

from palmtop.graph import Graph, Node
from palmtop.importers.config import Config
from palmtop.importers.families.image_layers import channels_last, flatten, pixel_values
from palmtop.importers.families.layers import linear
from palmtop.importers.weights import ModuleWeights

# Any other argument may change what the architecture computes.
_UNDERSTOOD_ARGUMENTS = ("in_chans", "num_classes", "global_pool", "drop_rate", "drop_path_rate")


class TimmClassifier(ABC):
    classifier: ClassVar[str]
    """The name of the last layer. If the checkpoint lacks that layer, the model's output is the pooled features."""

    def __init__(self, config: Config) -> None:
        arguments = config.section("model_args")
        for key in arguments:
            if key not in _UNDERSTOOD_ARGUMENTS:
                raise arguments.unsupported(key)
        for section in (config, arguments):
            section.choice("global_pool", ["avg"], "avg")
        self.architecture = config.string("architecture", "")
        channels, *_ = config.section("pretrained_cfg").integers("input_size", (3, 224, 224), count=3)
        self.in_chans = arguments.integer("in_chans", channels)

    @abstractmethod
    def features(self, checkpoint: ModuleWeights, image: Node) -> Node:
        """The pooled features that the classifier reads, of shape [batch, 1, 1, channels]."""

    def build(self, checkpoint: ModuleWeights) -> Graph:
        pixels = pixel_values(self.in_chans)
        features = flatten(self.features(checkpoint, channels_last(pixels)))
        if self.classifier in checkpoint:
            return Graph((pixels,), {"logits": linear(checkpoint / self.classifier, features)})
        return Graph((pixels,), {"pooler_output": features})
