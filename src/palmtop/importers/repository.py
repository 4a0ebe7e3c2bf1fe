"""A model's files, in a folder or on the Hugging Face hub."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Protocol

from palmtop.errors import ModelError
from palmtop.importers.stamps import watch


class RepositoryMovedError(ModelError):
    """Its name has come to mean other content while it was being read, so the reading must start again."""


class Repository(Protocol):
    """Its `str` is what messages call it."""

    @property
    def names(self) -> Collection[str]:
        """Its files, as relative paths with forward slashes."""

    def names_ending_in(self, suffix: str) -> list[str]:
        """In order. The suffix is in lower case, and a name may be in any."""

    def download(self, prefix: str) -> None:
        """Put on disk every file whose name starts so."""

    def fetch(self, name: str) -> Path:
        """Where one of its files is on disk, once it has been downloaded if need be."""

    def find(self, name: str) -> Path | None:
        """`fetch`, for a file that the repository need not have."""


class Folder(Collection[str]):
    """A repository on disk. It is its own collection of names, so that each question about them is recorded."""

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
        """Only where models are kept: the folder may be a large one that was named by mistake."""
        for folder in (self.path, self.path / "onnx"):
            watch(folder / f"*{suffix}")
        try:
            paths = [*self.path.iterdir(), *self.path.glob("onnx/*")]
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from None
        return sorted(path.relative_to(self.path).as_posix() for path in paths if path.name.lower().endswith(suffix))

    def download(self, prefix: str) -> None:
        """They are there already."""

    def fetch(self, name: str) -> Path:
        return watch(self.path / name)

    def find(self, name: str) -> Path | None:
        return self.fetch(name) if name in self else None
