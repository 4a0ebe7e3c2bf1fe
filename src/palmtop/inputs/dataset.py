"""The inputs that a user gives with `--inputs`: texts, photographs, or arrays by input name.

A warm start needs only a dataset's key, so the readers of texts and photographs are imported where they are used.
"""

from __future__ import annotations

import os
import pickle
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import xxhash

from palmtop.backends import cache
from palmtop.errors import InputError
from palmtop.importers.paths import expand_home, printable, split_column
from palmtop.inputs import Feed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

InputSource: TypeAlias = "str | os.PathLike[str] | Sequence[Mapping[str, ArrayLike]]"
"""What `inputs=` takes: a path, or a list of dicts of arrays."""

Example: TypeAlias = str | Path | Feed
"""A text, the path of a photograph, or arrays."""

_WHAT_WORKS = "--inputs takes a text, CSV or JSON file, a folder of photographs or an .npz."
_SAVE_ARRAYS = "Write an .npz with numpy.savez(path, input_name=array)."


class Dataset:
    """The user's examples, which are all of one kind. They are read when first needed, and then kept.

    A dataset knows nothing of any model. `workload.make_workload` turns it into the arrays that a model takes.
    Passing `examples` makes a dataset that is already read, for which `source` is only a name.
    """

    def __init__(self, source: InputSource, examples: Sequence[Example] | None = None) -> None:
        self.origin = printable(source) if isinstance(source, str | os.PathLike) else "given arrays"
        self.source = source
        self._examples = examples
        self._key: object = None
        self._pickled_at: Path | None = None

    @property
    def key(self) -> object:
        """A value that changes whenever the examples do. A regular file has one without being read."""
        if self._key is None:
            self._key = self._file_stamp() or self._content_hash()
        return self._key

    @property
    def examples(self) -> Sequence[Example]:
        if self._examples is None:
            self._examples = pickle.loads(self._pickled_at.read_bytes()) if self._pickled_at else _read(self.source)
        return self._examples

    @property
    def texts(self) -> list[str]:
        return [example for example in self.examples if isinstance(example, str)]

    @property
    def photographs(self) -> list[Path]:
        return [example for example in self.examples if isinstance(example, Path)]

    @property
    def feeds(self) -> list[Feed]:
        return [example for example in self.examples if isinstance(example, dict)]

    def load(self) -> Self:
        """Read the examples now, and raise `InputError` if they cannot be read.

        The key is taken first, so that a file which changes in between is not mistaken for its new version.
        """
        _ = self.key, self.examples
        return self

    @contextmanager
    def on_disk(self) -> Iterator[Dataset]:
        """A copy to send to another process, which keeps the examples in a temporary file until it needs them.

        That process cannot read the source itself, which may be a pipe. Its memory is measured too, so it should hold
        the examples only if it searches.
        """
        from palmtop.machines.drafts import draft_folder

        light = copy(self.load())
        with draft_folder() as folder:
            light.source, light._examples = (), None
            light._pickled_at = folder / "inputs"
            with light._pickled_at.open("wb") as file:
                pickle.dump(self.examples, file, pickle.HIGHEST_PROTOCOL)
            yield light

    def _file_stamp(self) -> object:
        if isinstance(self.source, str | os.PathLike) and (path := expand_home(self.source).absolute()).is_file():
            with suppress(OSError):
                return cache.stamp([path])
        return None

    def _content_hash(self) -> object:
        digest = xxhash.xxh3_128(ascii(self.texts).encode())
        for feed in self.feeds:
            digest.update(ascii([(name, array.dtype.str, array.shape) for name, array in feed.items()]).encode())
            for array in feed.values():
                digest.update(np.ascontiguousarray(array).tobytes())
        # A broken link has no stamp, and is refused by name when it is opened.
        return digest.hexdigest(), cache.stamp(path.absolute() for path in self.photographs if path.exists())


def _read(source: InputSource) -> Sequence[Example]:
    if not isinstance(source, str | os.PathLike):
        return _as_feeds(source)
    if not os.fspath(source):  # An unset shell variable gives this, and `Path` would make it the current folder.
        raise InputError(f"The path of the inputs is empty. {_WHAT_WORKS}")
    from palmtop.importers.files import refuse_lfs_pointer
    from palmtop.importers.photographs import find_photographs, is_photograph
    from palmtop.inputs.text_files import read_texts

    path, column = split_column(source)
    refuse_lfs_pointer(path, InputError)
    try:
        if path.is_dir():
            return find_photographs(path)
        if is_photograph(path) and path.exists():
            return [path]
        if path.suffix.lower() == ".npz":
            return [_read_arrays(path)]
        if path.suffix.lower() == ".npy":
            raise InputError(f"{path} does not say which input its array is for. {_SAVE_ARRAYS}")
        return read_texts(path, column)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_WHAT_WORKS}") from None


def _read_arrays(path: Path) -> Feed:
    from zipfile import BadZipFile

    from numpy.lib.npyio import NpzFile

    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not an .npz of numbers ({error}). {_SAVE_ARRAYS}") from None


def _as_feeds(source: object) -> list[Feed]:
    if not isinstance(source, Sequence) or not source or not all(isinstance(feed, Mapping) for feed in source):
        raise InputError("inputs takes a path, or a list of one or more dicts of arrays by input name.")
    try:
        return [{name: np.asarray(value) for name, value in feed.items()} for feed in source]
    except ValueError as error:
        raise InputError(f"Every value in inputs must be an array: {error}") from None
