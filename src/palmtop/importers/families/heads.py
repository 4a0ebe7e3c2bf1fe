"""Which head a transformers checkpoint has."""

from palmtop.importers.config import Config


def read_architecture(config: Config, endings: tuple[str, ...]) -> str:
    """The name of the transformers class that saved the checkpoint. Raises unless it has one of the `endings`."""
    architecture = next(iter(config.strings("architectures")), "Model")
    if not architecture.endswith(endings):
        raise config.unsupported("architectures", f"It supports classes ending in {', '.join(endings)}.")
    return architecture


def classifies_images(config: Config) -> bool:
    return read_architecture(config, ("Model", "ForImageClassification")).endswith("ForImageClassification")
