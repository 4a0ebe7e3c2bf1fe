"""Opens a model's files, with errors that say what a file of the wrong kind really is."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from palmtop.errors import ModelError, PalmtopError
from palmtop.importers.stamps import watch

LFS_POINTER = b"version https://git-lfs"
_PICKLE = (
    "a pickled PyTorch checkpoint, which palmtop does not open because that can run its code. "
    "Save the model as safetensors with transformers' save_pretrained, or export it to ONNX."
)
OTHER_FORMATS = {
    **dict.fromkeys((".bin", ".pt", ".pth", ".ckpt"), _PICKLE),
    ".gguf": "a GGUF file, which palmtop does not read. Use the safetensors or ONNX model that it was made from.",
    ".tflite": (
        "a LiteRT file, which palmtop can run and time but not inspect or convert. `palmtop profile --backend litert` "
        "times it. For anything else, use the safetensors or ONNX model that it was made from."
    ),
}
"""For each suffix that palmtop cannot import, the rest of a message that starts with "FILE is"."""


def check_file(path: Path) -> None:
    """Raise if the file is unreadable or empty, or is really a Git LFS pointer, a GGUF file or a LiteRT file."""
    if is_litert(path):
        raise ModelError(f"{path} is {OTHER_FORMATS['.tflite']}")


def is_litert(path: Path) -> bool:
    """Whether the file is a LiteRT model. Raises if it is unreadable or empty, a Git LFS pointer or a GGUF file."""
    try:
        with watch(path).open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    if not start:
        raise ModelError(f"{path} is empty. Download or save it again.")
    refuse_lfs_pointer(path)
    if start.startswith(b"GGUF"):
        raise ModelError(f"{path} is {OTHER_FORMATS['.gguf']}")
    return start[4:8] == b"TFL3"


def refuse_lfs_pointer(path: Path, error: type[PalmtopError] = ModelError) -> None:
    """Raise `error` if the file is a Git LFS pointer.

    A pipe is not checked, since that would consume it. An unreadable file is left for the caller to report.
    """
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise error(
                        f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
                    )


def read_json(path: Path) -> dict[str, Any]:
    content = _parse_json(path)
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object.")
    return content


def read_json_list(path: Path) -> list[dict[str, Any]]:
    content = _parse_json(path)
    if not isinstance(content, list) or not all(isinstance(item, dict) for item in content):
        raise ModelError(f"{path} must hold a JSON list of objects.")
    return content


def _parse_json(path: Path) -> object:
    check_file(path)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None
