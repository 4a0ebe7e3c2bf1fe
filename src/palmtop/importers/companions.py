"""Finds the small files that come with a model, such as its tokenizer."""

from pathlib import Path

from palmtop.importers.stamps import watch


def find_companion(location: Path | str, name: str, *, is_rare: bool = False) -> Path | None:
    """Return the path of the model's file of this name, or None if it has none. A hub model's is downloaded.

    With `is_rare`, the hub is not asked about a file that the cache does not list. A model that another program cached
    can then start without the network.
    """
    if isinstance(location, str):
        from palmtop.importers.hub import HubRepository  # huggingface_hub is slow to import

        repository = HubRepository(location)
        return None if is_rare and name not in repository.names else repository.find(name)
    folder = location.parent if location.is_file() else location
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder, folder / "onnx")
    for candidate in folders:
        path = watch(candidate / name)
        if path.is_file():
            return path
    return None
