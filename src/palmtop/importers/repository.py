"""A model's files, in a folder or on the Hugging Face hub."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Protocol

from palmtop.errors import ModelError
from palmtop.importers.stamps import watch


class RepositoryMovedError(ModelError):
    """The hub name came to mean another commit while the model was being read, so reading must start again."""


class Repository(Protocol):
    """The files of one model, in a `Folder` or a `HubRepository`. Its `str` is the name that messages use."""

    @property
    def names(self) -> Collection[str]:
        """The names of its files, as relative paths with forward slashes."""

    def names_ending_in(self, suffix: str) -> list[str]:
        """The sorted names that end in `suffix`, in any case. `suffix` must be in lower case."""

    def download(self, prefix: str) -> None:
        """Make sure that every file whose name starts with `prefix` is on disk."""

    def fetch(self, name: str) -> Path:
        """Return the local path of a file, and download it first if necessary."""

    def find(self, name: str) -> Path | None:
        """Like `fetch`, but return None if the repository has no such file."""


class Folder(Collection[str]):
    """A repository on disk. It serves as its own `names`, so that every look-up is recorded with `watch`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __contains__(self, name: object) -> bool:
        return os.path.lexists(watch(self.path / str(name)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names_ending_in(""))

    def __len__(self) -> int:
        return len(self.names_ending_in(""))

    @property
    def names(self) -> Collection[str]:
        return self

    def names_ending_in(self, suffix: str) -> list[str]:
        """Search only the folder and its `onnx` subfolder, in case the user named a huge folder by mistake."""
        for folder in (self.path, self.path / "onnx"):
            watch(folder / f"*{suffix}")
        try:
            paths = [*self.path.iterdir(), *self.path.glob("onnx/*")]
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from None
        return sorted(path.relative_to(self.path).as_posix() for path in paths if path.name.lower().endswith(suffix))

    def download(self, prefix: str) -> None:
        """Do nothing: the files are already on disk."""

    def fetch(self, name: str) -> Path:
        return watch(self.path / name)

    def find(self, name: str) -> Path | None:
        return self.fetch(name) if name in self else None
