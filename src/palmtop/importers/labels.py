"""The names of a model's classes."""

from pathlib import Path

from palmtop.errors import ModelError
from palmtop.importers.companions import find_companion
from palmtop.importers.config import Config
from palmtop.importers.file_names import CONFIG


def read_labels(location: Path | str) -> list[str]:
    """Read the class names from transformers' `id2label` in `config.json`.

    An invalid file gives no names rather than an error, because a `config.json` beside an ONNX file may be unrelated.
    """
    try:
        path = find_companion(location, CONFIG)
        if not path:
            return []
        labels = Config(path).section("id2label")
        return [labels.string(str(index), str(index)) for index, _ in enumerate(labels)]
    except ModelError:
        return []
