"""Makes the identifiers of an export from the name of its model."""

import re
import unicodedata
from pathlib import PurePath

_MAX_NAME_LENGTH = 48


def identifier(title: str) -> str:
    """A name that is valid in every exported language: `google/ViT-base` gives `vit_base_model`.

    It always ends in `model`, so that it cannot clash with a keyword or a system library.
    """
    stem = re.sub(r"\.onnx$", "", PurePath(title).name, flags=re.IGNORECASE)
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode().lower()
    words = re.findall("[a-z0-9]+", letters[:_MAX_NAME_LENGTH])
    if not words or words[-1] != "model":
        words.append("model")
    name = "_".join(words)
    return f"m{name}" if name[0].isdigit() else name


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))
