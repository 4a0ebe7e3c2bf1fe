"""One module for each family of Hugging Face models, picked by `model_type` or by timm's `architecture`."""

from collections.abc import Callable, Mapping
from typing import Protocol

from palmtop.graph import Graph
from palmtop.importers.config import Config
from palmtop.importers.families import mobilenetv3, timm_resnet
from palmtop.importers.families.bert import Bert
from palmtop.importers.families.distilbert import DistilBert
from palmtop.importers.families.resnet import ResNet
from palmtop.importers.families.roberta import Roberta
from palmtop.importers.families.vit import Vit
from palmtop.importers.weights import Weights


class Family(Protocol):
    """A family reads its configuration when it is made, and its weights in `build`."""

    def build(self, checkpoint: Weights) -> Graph: ...


FAMILIES: Mapping[str, Callable[[Config], Family]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "resnet": ResNet,
    "roberta": Roberta,
    "vit": Vit,
    "xlm-roberta": Roberta,
}
TIMM_FAMILIES: Mapping[str, Callable[[Config], Family]] = {
    **dict.fromkeys(mobilenetv3.STAGES, mobilenetv3.MobileNetV3),
    **dict.fromkeys(timm_resnet.LAYOUTS, timm_resnet.TimmResNet),
}


def find_family(config: Config) -> Callable[[Config], Family]:
    key, families = ("architecture", TIMM_FAMILIES) if "pretrained_cfg" in config else ("model_type", FAMILIES)
    family = families[config.choice(key, families)]
    config.refuse("quantization_config")
    # Such a checkpoint brings its own Python code, which may compute anything and is never run.
    if any(name.startswith("AutoModel") for name in config.strings("auto_map")):
        raise config.unsupported("auto_map")
    return family
