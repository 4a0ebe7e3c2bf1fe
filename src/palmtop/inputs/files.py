"""Read `--inputs`: texts, photographs, or arrays by input name."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike

from palmtop.errors import InputError
from palmtop.importers.files import refuse_lfs_pointer
from palmtop.importers.paths import printable, split_column
from palmtop.importers.photographs import find_photographs, is_photograph
from palmtop.inputs import Feed
from palmtop.inputs.text_files import read_texts

InputSource: TypeAlias = str | os.PathLike[str] | Sequence[Mapping[str, ArrayLike]]

_WHAT_WORKS = "--inputs takes a text, CSV or JSON file, a folder of photographs or an .npz."
_SAVE_ARRAYS = "Write an .npz with numpy.savez(path, input_name=array)."


@dataclass(frozen=True)
class GivenInputs:
    """One of `texts`, `photographs` and `feeds` is filled."""

    origin: str
    texts: list[str] = field(default_factory=list)
    photographs: list[Path] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)


def read_inputs(source: InputSource) -> GivenInputs:
    if not isinstance(source, str | os.PathLike):
        return GivenInputs("given arrays", feeds=_as_feeds(source))
    if not os.fspath(source):  # As from a shell variable that is not set. `Path` would make it the current folder.
        raise InputError(f"The path of the inputs is empty. {_WHAT_WORKS}")
    path, column = split_column(source)
    origin = printable(source)
    refuse_lfs_pointer(path, InputError)
    try:
        if path.is_dir():
            return GivenInputs(origin, photographs=find_photographs(path))
        if is_photograph(path) and path.exists():
            return GivenInputs(origin, photographs=[path])
        if path.suffix.lower() == ".npz":
            return GivenInputs(origin, feeds=[_read_arrays(path)])
        if path.suffix.lower() == ".npy":
            raise InputError(f"{path} does not say which input its array is for. {_SAVE_ARRAYS}")
        return GivenInputs(origin, texts=read_texts(path, column))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_WHAT_WORKS}") from None


def _read_arrays(path: Path) -> Feed:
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
