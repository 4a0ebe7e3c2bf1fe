"""Finds out what kind of model a file or repository holds, and hands it to that kind's importer."""

import os
from pathlib import Path, PurePosixPath

from palmtop.errors import ModelError
from palmtop.graph import Graph
from palmtop.importers.config import Config
from palmtop.importers.families import find_family
from palmtop.importers.file_names import CONFIG, USUAL_ONNX, WEIGHTS, WEIGHTS_INDEX
from palmtop.importers.files import OTHER_FORMATS, check_file
from palmtop.importers.repository import Folder, Repository, RepositoryMovedError
from palmtop.importers.sentence_modules import with_sentence_embedding
from palmtop.importers.weights import ModuleWeights

_WHAT_WORKS = "Give a Hugging Face name, a model folder or an .onnx file."


def read_model(location: Path | str) -> Graph:
    found = find_model(location)
    if isinstance(found, Path):
        from palmtop.importers import onnx

        return onnx.load(found)[0]
    try:
        return _read_checkpoint(found)
    except RepositoryMovedError:
        return read_model(location)


def find_model(location: Path | str) -> Path | Repository:
    """Return the path of the ONNX file at this location, or the repository if it holds a safetensors checkpoint."""
    if isinstance(location, Path) and not os.path.isdir(location):  # noqa: PTH112 (Path's raises without permission)
        return _checked_onnx(location)
    repository = _open_repository(location)
    is_checkpoint = WEIGHTS in repository.names or WEIGHTS_INDEX in repository.names
    try:
        return repository if is_checkpoint else _fetch_only_onnx(repository)
    except RepositoryMovedError:
        return find_model(location)


def read_proto(model: object) -> Graph:
    from onnx import ModelProto

    if not isinstance(model, ModelProto):
        raise ModelError(f"A model must be a name, a path or an onnx.ModelProto, not a {type(model).__name__}.")
    from palmtop.importers import onnx

    return onnx.load(model)[0]


def _open_repository(location: Path | str) -> Repository:
    if isinstance(location, Path):
        return Folder(location)
    from palmtop.importers.hub import HubRepository  # huggingface_hub is slow to import

    return HubRepository(location)


def _checked_onnx(path: Path) -> Path:
    """Return `path` if it may be an ONNX file. Otherwise raise an error that says what it is instead."""
    if not os.path.lexists(path):
        raise ModelError(f"There is no file or folder {path}. {_WHAT_WORKS}")
    check_file(path)
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise ModelError(f"{path} is {OTHER_FORMATS[suffix]}")
    if suffix in (".safetensors", ".json"):
        raise ModelError(f"{path} is only one part of a model. Give the folder that holds {CONFIG} and {WEIGHTS}.")
    if suffix != ".onnx":
        raise ModelError(f"{path} is not a kind of model that palmtop reads. {_WHAT_WORKS}")
    return path


def _read_checkpoint(repository: Repository) -> Graph:
    if CONFIG not in repository.names:
        raise ModelError(f"{repository} has weights but no {CONFIG}. Save the model with save_pretrained.")
    config = Config(repository.fetch(CONFIG))
    # Whatever the configuration rules out is refused before the weights are downloaded.
    model = find_family(config)(config)
    return with_sentence_embedding(model.build(ModuleWeights.open(repository)), repository)


def _fetch_only_onnx(repository: Repository) -> Path:
    """Fetch the repository's ONNX model: the one with a usual name, or else the only one that it has."""
    usual = next((name for name in USUAL_ONNX if name in repository.names), None)
    models = [usual] if usual else repository.names_ending_in(".onnx")
    if not models:
        raise _no_model_error(repository)
    if len(models) > 1:
        raise ModelError(f"{repository} holds several ONNX models: {', '.join(models)}. Give the local path of one.")
    repository.download(prefix=models[0])  # external weights too: model.onnx_data, model.onnx.data
    return _checked_onnx(repository.fetch(models[0]))


def _no_model_error(repository: Repository) -> ModelError:
    # A Trainer leaves training_args.bin beside weights of any format.
    names = sorted(set(repository.names) - {"training_args.bin"})
    if strays := [name for name in names if name.endswith(".safetensors")]:
        return ModelError(f"{repository} has {strays[0]}, but a checkpoint needs {WEIGHTS} or {WEIGHTS_INDEX}.")
    for name in names:
        if description := OTHER_FORMATS.get(PurePosixPath(name).suffix.lower()):
            return ModelError(f"{repository} has no safetensors or ONNX model. Its {name} is {description}")
    return ModelError(f"{repository} holds no model: it has neither {WEIGHTS} nor an .onnx file.")
