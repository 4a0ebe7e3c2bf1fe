"""Tells a path from a hub name."""

import os
import re
from pathlib import Path

from palmtop.errors import ModelError
from palmtop.importers.paths import expand_home

ALIASES = {"bert-base": "google-bert/bert-base-uncased"}

_HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*"
_FILE_SUFFIXES = (".onnx", ".safetensors", ".json", ".bin", ".pt", ".pth", ".gguf", ".tflite")


def locate(model: str | os.PathLike[str]) -> Path | str:
    """Resolve what the user typed to an absolute path, which may not exist, or to a hub name.

    A text that could be either is a path if it exists on disk. Other modules call the result the model's "location".
    """
    text = os.fspath(model)
    if not text.strip():
        raise ModelError("The model's name is empty. Give a Hugging Face name, a model folder or an .onnx file.")
    if text.startswith(("http://", "https://")):
        raise ModelError(
            f"{text} is a web address. Give a Hugging Face name in the form owner/model, or download the file first."
        )
    could_be_name = isinstance(model, str) and re.fullmatch(_HUB_NAME, text, re.ASCII)
    if could_be_name and not text.lower().endswith(_FILE_SUFFIXES) and not os.path.lexists(text):
        return ALIASES.get(text, text)
    # Links are not resolved. A file in the hub's cache links to a blob, which has another name and lies apart from
    # the model's other files.
    return expand_home(text).absolute()
