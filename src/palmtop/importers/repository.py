"""A model's files, in a folder or on the Hugging Face hub."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Protocol

from palmtop.errors import ModelError

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
VOCABULARY = "vocab.txt"
ADDED_TOKENS = "added_tokens.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
USUAL_ONNX = ("model.onnx", "onnx/model.onnx")


class Repository(Protocol):
    """Its `str` is what messages call it."""

    @property
    def names(self) -> Collection[str]:
        """Its files, as relative paths with forward slashes."""

    @property
    def version_files(self) -> tuple[Path, ...]:
        """Files that change when the repository's name comes to mean other content."""

    def fetch(self, name: str) -> Path:
        """Where one of its files is on disk, once it has been downloaded if need be."""


class Folder:
    version_files = ()

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def names(self) -> Collection[str]:
        """Only where models are kept: the folder may be a large one that was named by mistake."""
        try:
            paths = [*self.path.iterdir(), *self.path.glob("onnx/*")]
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from None
        return {path.relative_to(self.path).as_posix() for path in paths}

    def fetch(self, name: str) -> Path:
        return self.path / name


def open_repository(place: Path | str) -> Repository:
    if isinstance(place, Path):
        return Folder(place)
    from palmtop.importers.hub import HubRepository  # huggingface_hub is slow to import

    return HubRepository(place)
