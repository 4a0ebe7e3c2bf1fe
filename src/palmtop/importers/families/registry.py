"""Which class reads a checkpoint, by the `model_type` in its configuration or by timm's `architecture`."""

from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar

from palmtop.graph import Graph
from palmtop.importers.config import Config
from palmtop.importers.weights import ModuleWeights


class Family(Protocol):
    """A family reads its configuration when it is made, and its weights in `build`."""

    def build(self, checkpoint: ModuleWeights) -> Graph: ...


Maker: TypeAlias = Callable[[Config], Family]
AnyMaker = TypeVar("AnyMaker", bound=Maker)

FAMILIES: dict[str, Maker] = {}
TIMM_FAMILIES: dict[str, Maker] = {}


def reads(*names: str, timm: bool = False) -> Callable[[AnyMaker], AnyMaker]:
    def register(family: AnyMaker) -> AnyMaker:
        (TIMM_FAMILIES if timm else FAMILIES).update(dict.fromkeys(names, family))
        return family

    return register


def find_family(config: Config) -> Maker:
    key, families = ("architecture", TIMM_FAMILIES) if "pretrained_cfg" in config else ("model_type", FAMILIES)
    family = families[config.choice(key, sorted(families))]
    config.refuse("quantization_config")
    # Such a checkpoint brings its own Python code, which may compute anything and is never run.
    if any(name.startswith("AutoModel") for name in config.strings("auto_map")):
        raise config.unsupported("auto_map")
    return family
