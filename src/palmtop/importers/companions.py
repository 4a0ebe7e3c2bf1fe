"""Finds the small files that come with a model, such as its tokenizer."""

from pathlib import Path

from palmtop.importers.stamps import watch


def find_companion(place: Path | str, name: str, *, is_rare: bool = False) -> Path | None:
    """None if the model has no such file. A hub model's is downloaded if need be.

    The hub is not asked whether it has a rare file, so a model that another program cached starts without the network.
    """
    if isinstance(place, str):
        from palmtop.importers.hub import HubRepository  # huggingface_hub is slow to import

        repository = HubRepository(place)
        return None if is_rare and name not in repository.names else repository.find(name)
    folder = place.parent if place.is_file() else place
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder, folder / "onnx")
    return next((path for folder in folders if (path := watch(folder / name)).is_file()), None)
