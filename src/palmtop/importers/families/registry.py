"""Which class reads a checkpoint, by the `model_type` in its configuration or by timm's `architecture`."""

from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar

from palmtop.graph import Graph
from palmtop.importers.config import Config
from palmtop.importers.weights import ModuleWeights


class Family(Protocol):
    """A kind of model. Its constructor checks the configuration, and `build` makes the graph from the weights."""

    def build(self, checkpoint: ModuleWeights) -> Graph: ...


FamilyClass: TypeAlias = Callable[[Config], Family]
AnyFamilyClass = TypeVar("AnyFamilyClass", bound=FamilyClass)

FAMILIES: dict[str, FamilyClass] = {}
TIMM_FAMILIES: dict[str, FamilyClass] = {}


def reads(*names: str, timm: bool = False) -> Callable[[AnyFamilyClass], AnyFamilyClass]:
    """A class decorator that registers a family for these values of `model_type` or, with `timm`, of `architecture`."""

    def register(family: AnyFamilyClass) -> AnyFamilyClass:
        (TIMM_FAMILIES if timm else FAMILIES).update(dict.fromkeys(names, family))
        return family

    return register


def find_family(config: Config) -> FamilyClass:
    key, families = ("architecture", TIMM_FAMILIES) if "pretrained_cfg" in config else ("model_type", FAMILIES)
    family = families[config.choice(key, sorted(families))]
    config.refuse("quantization_config")
    # Such a checkpoint brings its own Python code, which may compute anything and is never run.
    if any(name.startswith("AutoModel") for name in config.strings("auto_map")):
        raise config.unsupported("auto_map")
    return family
