"""The names of a model's classes."""

from pathlib import Path

from palmtop.errors import ModelError
from palmtop.importers.companions import find_companion
from palmtop.importers.config import Config
from palmtop.importers.file_names import CONFIG


def read_labels(place: Path | str) -> list[str]:
    """From transformers' `id2label`. The `config.json` beside an ONNX file may be anyone's, and then gives none."""
    try:
        if not (path := find_companion(place, CONFIG)):
            return []
        labels = Config(path).section("id2label")
        return [labels.string(str(index), str(index)) for index, _ in enumerate(labels)]
    except ModelError:
        return []
