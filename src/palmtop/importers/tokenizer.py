"""Finds and reads the tokenizer that came with a model."""

from pathlib import Path

from tokenizers import Tokenizer

from palmtop.errors import ModelError
from palmtop.importers.files import check_file
from palmtop.importers.repository import TOKENIZER, open_repository


def read_tokenizer(place: Path | str) -> Tokenizer | None:
    path = _find_near(place) if isinstance(place, Path) else _find_on_hub(place)
    if path is None:
        return None
    check_file(path)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises nothing more specific
        raise ModelError(f"{path} is not a valid tokenizer ({error}). Download or save it again.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _find_near(model: Path) -> Path | None:
    folder = model.parent if model.is_file() else model
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder, folder / "onnx")
    return next((path for folder in folders if (path := folder / TOKENIZER).is_file()), None)


def _find_on_hub(name: str) -> Path | None:
    try:
        repository = open_repository(name)
        return repository.fetch(TOKENIZER) if TOKENIZER in repository.names else None
    except ModelError:  # a model that was cached without its tokenizer must still run offline
        return None
