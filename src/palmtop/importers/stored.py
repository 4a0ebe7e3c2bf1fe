"""Reads parts of a model's file on demand, and checks that the file has not changed since it was first looked at.

Nothing here uses mmap: touching a mapped page after another program has truncated the file kills the process.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from palmtop.errors import ModelError
from palmtop.graph import Array, DType
from palmtop.importers.stamps import changed_error, file_stamp, first_stamp, is_same_version


class StoredFile:
    """A file as it was when it was first looked at. Reading it after a change is an error, never a mix of versions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = first_stamp(path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as file:
                try:
                    yield file
                finally:  # If the block raised, a change to the file is the likely cause, so it is reported instead.
                    if not is_same_version(file_stamp(os.fstat(file.fileno())), self._stamp):
                        raise changed_error(self.path) from None
        except FileNotFoundError:
            raise changed_error(self.path) from None
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}.") from None

    def read_array(self, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
        with self.open() as file:
            return np.fromfile(file, dtype, math.prod(shape), offset=offset).reshape(shape)


class FileBytes:
    """An open file that can be sliced like `bytes`. Only the slices that are asked for are read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        self._file.seek(part.start)
        return self._file.read(part.stop - part.start)
