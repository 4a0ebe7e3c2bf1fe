"""ONNX's element types and stored tensors, as dtypes and lazy constants."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph import Array, Constant, DType, Node
from palmtop.importers.files import refuse_lfs_pointer
from palmtop.importers.stored import StoredFile

INT8, UINT8, INT32, FLOAT16, FLOAT64 = map(np.dtype, ("i1", "u1", "i4", "f2", "f8"))
ELEMENT_TYPES: dict[int, DType] = {
    ir.DataType.from_numpy(dtype): dtype
    for dtype in map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"tensors of {ir.DataType(code).name.lower()} are not supported")
    return ELEMENT_TYPES[code]


class TensorLoader:
    """Turns the stored tensors of the model at `model_path` into lazy constants, and checks that their data is there.

    `files` collects every file that the constants will read. `model_path` is None for a model in memory.
    """

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self.files: dict[Path, StoredFile] = {model_path: StoredFile(model_path)} if model_path else {}

    def constant(self, tensor: ir.TensorProtocol) -> Node:
        dtype, shape = element_type(tensor.dtype), tuple(tensor.shape.numpy())
        if min(shape, default=0) < 0:
            raise ModelError(f"tensor {tensor.name!r} has the impossible shape {list(shape)}. Export the model again.")
        read = self._external(tensor, dtype, shape) if isinstance(tensor, ir.ExternalTensor) else _inline(tensor, shape)
        return Constant(read, dtype, shape)(name=tensor.name or "")

    def _external(self, tensor: ir.ExternalTensor, dtype: DType, shape: tuple[int, ...]) -> Callable[[], Array]:
        """Check a tensor that is stored as external data, and return a function that reads it."""
        path = self._locate(tensor)
        offset = tensor.offset or 0
        length = math.prod(shape) * dtype.itemsize
        if offset < 0 or tensor.length not in (None, length):
            raise ModelError(
                f"tensor {tensor.name!r} needs {length:,} bytes, but the model gives it {tensor.length or 0:,} "
                f"at offset {offset:,} of {path}. Export the model again."
            )
        needs = f"tensor {tensor.name!r} needs {offset + length:,} bytes of {path}"
        if not path.is_file() or not os.access(path, os.R_OK):
            raise ModelError(f"{needs}, which is missing or unreadable. Keep that file beside the model.")
        if path not in self.files:
            refuse_lfs_pointer(path)
            self.files[path] = StoredFile(path)
        present = path.stat().st_size
        if present < offset + length:
            raise ModelError(f"{needs}, which has only {present:,}. Download or export it again.")
        return partial(self.files[path].read_array, offset, dtype, shape)

    def _locate(self, tensor: ir.ExternalTensor) -> Path:
        location = os.fspath(tensor.location)
        if self._model_path is None:
            raise ModelError(
                f"tensor {tensor.name!r} is stored in {location!r}, and a ModelProto has no folder to find that in. "
                "Pass the path of the .onnx file instead."
            )
        path = self._model_path.parent / location
        if path not in self.files and not _belongs_to(path, self._model_path):
            raise ModelError(
                f"tensor {tensor.name!r} is stored in {location!r}, which leads outside the model's folder. "
                "Keep external data beside the model."
            )
        return path


def _belongs_to(path: Path, model_path: Path) -> bool:
    """Whether `path` is in the model's folder. A link may also lead to where the model's own file is kept."""
    if not Path(os.path.normpath(path)).is_relative_to(os.path.normpath(model_path.parent)):
        return False
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    # In the hub's cache, REPOSITORY/snapshots/COMMIT/FILE links into REPOSITORY/blobs, which may link on into a
    # folder of blobs that all repositories share.
    for repository in (folder.parent for folder in folders[0].parents if folder.name == "snapshots"):
        folders += [repository / "blobs", repository.parent / "blobs"]
    return any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders)


def _inline(tensor: ir.TensorProtocol, shape: tuple[int, ...]) -> Callable[[], Array]:
    """Check a tensor that is stored in the proto itself, and return a function that reads it."""
    try:
        tensor.numpy()
    except (ValueError, AssertionError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} does not fit its type and shape {list(shape)}") from error
    return tensor.numpy
