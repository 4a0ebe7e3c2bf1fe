"""The tensors of a safetensors checkpoint, as constants that stay on disk until they are read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph import FLOAT32, Array, Constant, Dim, Node
from palmtop.importers.file_names import WEIGHTS, WEIGHTS_INDEX
from palmtop.importers.files import check_file, read_json
from palmtop.importers.repository import Repository
from palmtop.importers.stored import StoredFile

_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class StoredTensor:
    file: StoredFile
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> Array:
        """Read the tensor from disk, converted to float32."""
        return self.file.read_array(self.offset, np.dtype(_FLOATS[self.dtype]), self.shape).astype(FLOAT32, copy=False)


@dataclass(frozen=True)
class ModuleWeights:
    """The tensors under one module of a checkpoint. `weights / "encoder"` gives those of the submodule `encoder`."""

    source: str
    tensors: Mapping[str, StoredTensor]
    name: str = ""

    @classmethod
    def open(cls, repository: Repository) -> ModuleWeights:
        """Open a whole checkpoint, which may be split into shards."""
        shard_names = [WEIGHTS] if WEIGHTS in repository.names else _shard_names(repository.fetch(WEIGHTS_INDEX))
        shards = [repository.fetch(name) for name in shard_names]
        tensors = {_modern_name(name): tensor for shard in shards for name, tensor in _read_header(shard).items()}
        return cls(str(repository), tensors)

    @classmethod
    def of_module(cls, path: Path, module: str) -> ModuleWeights:
        """Open a module that is saved in a file of its own, as sentence-transformers' Dense is."""
        return cls(str(path), {f"{module}.{name}": tensor for name, tensor in _read_header(path).items()}, module)

    def __truediv__(self, module: str) -> ModuleWeights:
        return replace(self, name=self._full_name(module))

    def __contains__(self, module: str) -> bool:
        return any(name.startswith(f"{self._full_name(module)}.") for name in self.tensors)

    def tensor(self, name: str, *shape: Dim | None) -> Node:
        """A constant node for the tensor `name`. It must have the given shape, in which None stands for any size."""
        name = self._full_name(name)
        stored = self.tensors.get(name)
        if stored is None:
            raise ModelError(f"{self.source} has no tensor {name}, which the model in its config.json needs.")
        if stored.dtype not in _FLOATS:
            raise UnsupportedError(
                f"{name} in {stored.file.path} is {stored.dtype}. Use a checkpoint that is not quantised."
            )
        sizes = zip(shape, stored.shape, strict=False)
        if len(shape) != len(stored.shape) or any(wanted not in (None, size) for wanted, size in sizes):
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise ModelError(
                f"{name} in {stored.file.path} has shape {list(stored.shape)}, but config.json implies [{expected}]. "
                "Check that the two files belong to the same model."
            )
        return Constant(stored.read, FLOAT32, stored.shape)(name=name)

    def _full_name(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name


def _shard_names(index: Path) -> list[str]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict):
        raise ModelError(f"{index} has no weight_map. Download or save the model again.")
    for name in shard_of.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise ModelError(f"{index} names the shard {name}, but shards must be files in the model's own folder.")
    return sorted(set(shard_of.values()))


def _read_header(path: Path) -> dict[str, StoredTensor]:
    """List the tensors of a safetensors file.

    The safetensors package checks the header against the file. It does not give the offsets, so they are parsed here.
    """
    check_file(path)
    stored = StoredFile(path)
    with stored.open() as file:
        try:
            with safe_open(path, "numpy") as checked:
                names = checked.keys()
        except (SafetensorError, OSError) as error:
            raise ModelError(f"{path} is cut short or damaged ({error}). Download or save it again.") from None
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    entries = ((name, header[name]) for name in names)
    return {
        name: StoredTensor(stored, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in entries
    }


def _modern_name(name: str) -> str:
    """Rename LayerNorm's parameters in checkpoints that were converted from TensorFlow and kept its names."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
