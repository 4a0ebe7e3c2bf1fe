"""Turns what a user names into a graph: a hub name or alias, a folder, an `.onnx` file or an `onnx.ModelProto`.

Starting a model from the compile cache needs only `identity`, so everything heavy is imported where it is used.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from palmtop.errors import PalmtopError
from palmtop.importers.names import locate
from palmtop.importers.stamps import files_in, recording

if TYPE_CHECKING:
    from onnx import ModelProto
    from tokenizers import Tokenizer

    from palmtop.graph import Graph
    from palmtop.importers.preprocessing import Preprocessing

__all__ = [
    "Imported",
    "ModelSource",
    "files_of",
    "identity",
    "load",
    "load_labels",
    "load_preprocessing",
    "load_tokenizer",
]

ModelSource: TypeAlias = "str | os.PathLike[str] | ModelProto"

# Together these decide which copy of a hub model a name stands for.
_HUB_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME")


class Imported(NamedTuple):
    """A graph, and the files that it was read from."""

    graph: Graph
    files: tuple[Path, ...]


def identity(model: ModelSource) -> str | None:
    """A string that identifies the model, found without reading it or using the network.

    Returns None for a model that exists only in memory.
    """
    if not isinstance(model, str | os.PathLike):
        return None
    location = locate(model)
    if isinstance(location, Path):
        return str(location)
    return " ".join([location, *(f"{name}={os.environ[name]}" for name in _HUB_VARIABLES if name in os.environ)])


def load(model: ModelSource) -> Imported:
    """Reads the model's structure, downloading it if need be. Weights stay on disk until they are asked for."""
    from palmtop.importers import formats

    with recording() as record:
        graph = formats.read_model(locate(model)) if isinstance(model, str | os.PathLike) else formats.read_proto(model)
    return Imported(graph, files_in(record))


def files_of(model: ModelSource, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """The files that the model, its tokenizer and its preprocessing are read from, filtered by `is_wanted`."""
    if not isinstance(model, str | os.PathLike):
        return []
    if isinstance(location := locate(model), str):
        from palmtop.importers.hub import HubRepository

        # If no file in the hub's cache is wanted, the answer is known without downloading the model.
        if not any(map(is_wanted, HubRepository(location).cached_files())):
            return []
    with recording() as record:
        for read in (load, load_tokenizer, load_preprocessing, load_labels):
            with suppress(PalmtopError):  # Another engine may run a model that palmtop refuses.
                read(model)
    return list(filter(is_wanted, files_in(record)))


def load_labels(model: ModelSource) -> list[str]:
    """The names of a classifier's classes, in order, if its `config.json` has them."""
    from palmtop.importers.labels import read_labels

    return read_labels(locate(model)) if isinstance(model, str | os.PathLike) else []


def load_preprocessing(model: ModelSource) -> Preprocessing | None:
    """How the model wants photographs prepared, or None if it does not say."""
    from palmtop.importers.preprocessing import read_preprocessing

    return read_preprocessing(locate(model)) if isinstance(model, str | os.PathLike) else None


def load_tokenizer(model: ModelSource) -> Tokenizer | None:
    """The model's own tokenizer, with padding and truncation off, or None if there is none to be had.

    It has two more attributes, as in transformers. `model_max_length` is the most tokens that a text should have, or
    None if the model does not say. `truncation_side`, "left" or "right", is the end from which a longer text is cut.
    """
    from palmtop.importers.tokenizer import read_tokenizer

    return read_tokenizer(locate(model)) if isinstance(model, str | os.PathLike) else None
