"""One module for each family of Hugging Face models. `model_type` in `config.json` picks it."""

from palmtop.importers.config import Config
from palmtop.importers.families.bert import Bert
from palmtop.importers.families.distilbert import DistilBert
from palmtop.importers.families.encoder import TextEncoder
from palmtop.importers.families.roberta import Roberta

FAMILIES: dict[str, type[TextEncoder]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}


def find_family(config: Config) -> type[TextEncoder]:
    family = FAMILIES[config.choice("model_type", FAMILIES)]
    config.refuse("quantization_config")
    # Such a checkpoint brings its own Python code, which may compute anything and is never run.
    if any(name.startswith("AutoModel") for name in config.strings("auto_map")):
        raise config.unsupported("auto_map")
    return family
