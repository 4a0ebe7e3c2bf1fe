"""Builds for the engines that read ONNX, from the user's own file or from one that palmtop writes for a graph."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir

from palmtop.backends import onnx_writer
from palmtop.backends.cache import Build, Section
from palmtop.backends.external.common import layer_names
from palmtop.backends.lookups import Preserves, Table
from palmtop.backends.signature import OutputSpec, Signature
from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph import Graph
from palmtop.importers import ModelSource, formats
from palmtop.importers import onnx as importer
from palmtop.importers.names import locate
from palmtop.importers.onnx.reading import read_any_opset
from palmtop.importers.onnx.symbols import InputSizes
from palmtop.importers.onnx.tensors import TensorLoader
from palmtop.importers.onnx.translation import layer_name
from palmtop.machines.drafts import draft_folder

_VALUE_PRESERVING_OPS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_QUANTISED_OP_WORDS = ("quantize", "qlinear", "integer", "nbits", "qattention", "qgemm")


class OnnxFile(NamedTuple):
    path: Path
    is_permanent: bool  # the user's own file, which a build may refer to; any other must be copied into the build


Convert: TypeAlias = Callable[[OnnxFile, Path], Build]
"""One engine's way to turn an ONNX file into the build that it loads. It is given a temporary folder to work in."""


def build_from_file(model: ModelSource, convert: Convert) -> Build | None:
    """Hand the engine an ONNX model as it is. Returns None if the model is in another format."""
    source = formats.find_model(locate(model)) if isinstance(model, str | os.PathLike) else model
    if not isinstance(source, Path | onnx.ModelProto):
        return None
    parsed = read_any_opset(source)
    _check_external_data(parsed, source)
    signature = _signature(parsed, source).with_lookups(_inputs(parsed), _lookups(parsed), _step_back)
    with draft_folder() as folder:
        if isinstance(source, Path):
            file = OnnxFile(source, is_permanent=True)
        else:
            file = OnnxFile(Path(folder, "model.onnx"), is_permanent=False)
            onnx.save(source, file.path)
        return _complete(convert(file, folder), parsed, signature, "as given")


def build_from_graph(graph: Graph, convert: Convert) -> Build:
    """Write the graph as ONNX, and hand the engine that."""
    model = onnx_writer.to_onnx(graph, for_timing=True)
    with draft_folder() as folder:
        path, _ = onnx_writer.save(model, Path(folder, "model.onnx"), external=True)
        converted = convert(OnnxFile(path, is_permanent=False), folder)
        return _complete(converted, model, Signature.of(graph), "written as ONNX")


def _complete(converted: Build, model: ir.Model, signature: Signature, origin: str) -> Build:
    """Add what every engine's build has: the signature, the details for reports, and the layers' names."""
    details = {"model": origin, **_stored_precision(model), **converted.manifest.get("details", {})}
    names = {
        name: layer_name(node)
        for node in model.graph
        for name in (node.name, *(value.name for value in node.outputs))
        if name
    }
    manifest = converted.manifest | {"signature": signature.to_json(), "details": details}
    sections: dict[str, Section] = {**converted.sections, layer_names.SECTION: Section.of_json(names)}
    return Build(manifest, sections)


def _stored_precision(model: ir.Model) -> dict[str, str]:
    """The detail that tells a report when the file itself is not in fp32."""
    if any(word in node.op_type.lower() for node in model.graph.all_nodes() for word in _QUANTISED_OP_WORDS):
        return {"products": "quantised in the file"}
    is_half = any(value.dtype == ir.DataType.FLOAT16 for value in model.graph.initializers.values())
    return {"weights": "fp16 in the file"} if is_half else {}


def _inputs(model: ir.Model) -> list[ir.Value]:
    """The true inputs. Older files list their weights among the inputs too."""
    return [value for value in model.graph.inputs if value.const_value is None]


def _signature(model: ir.Model, source: Path | onnx.ModelProto) -> Signature:
    """The signature from palmtop's importer, or if that cannot read the model, the one that the file declares.

    The importer is tried first because it finds limits that a file does not declare, such as the longest sequence.
    """
    for value in model.graph.outputs:
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            raise UnsupportedError(f"The output {value.name!r} is not a tensor, and palmtop gives only tensors.")
    with suppress(UnsupportedError, ModelError):  # The engine may run nodes that palmtop cannot.
        return Signature.of(importer.load(source)[0])
    declared = Signature.of(Graph(tuple(InputSizes(_inputs(model)).inputs()), {}))
    return declared._replace(outputs=tuple(OutputSpec(value.name or "") for value in model.graph.outputs))


def _check_external_data(model: ir.Model, source: Path | onnx.ModelProto) -> None:
    """Refuse external weights that are missing, cut short or outside the model's folder."""
    loader = TensorLoader(source if isinstance(source, Path) else None)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                loader.constant(_as_bytes(value.const_value))


def _as_bytes(tensor: ir.ExternalTensor) -> ir.ExternalTensor:
    """The same data as a vector of bytes, since the engine may take a type that palmtop's importer would refuse."""
    shape = ir.Shape([tensor.nbytes])
    return ir.ExternalTensor(
        tensor.location, tensor.offset, tensor.length, ir.DataType.UINT8, shape=shape, name=tensor.name or ""
    )


def _lookups(model: ir.Model) -> Iterator[tuple[ir.Value, Table]]:
    """The indices and the table of each Gather whose table has a known number of rows."""
    for node in model.graph.all_nodes():
        if node.op_type != "Gather" or len(node.inputs) != 2:
            continue
        table, indices = node.inputs
        axis = node.attributes.get_int("axis", 0)
        if indices and table and table.shape is not None and -len(table.shape) <= axis < len(table.shape):
            rows = table.shape[axis]
            if isinstance(rows, int):
                yield indices, Table(table.name or "", -rows, rows)


def _step_back(value: ir.Value) -> tuple[ir.Value, Preserves] | None:
    """The operand that `value` was made from, if its node only moves the values about."""
    node = value.producer()
    if node is None or node.op_type not in _VALUE_PRESERVING_OPS or not _keeps_integers(node):
        return None
    operand = next(iter(node.inputs), None)
    return None if operand is None else (operand, Preserves.ALL_VALUES)


def _keeps_integers(node: ir.Node) -> bool:
    """False only for a Cast to a type that could change an index."""
    return node.attributes.get_int("to", ir.DataType.INT64) in (ir.DataType.INT32, ir.DataType.INT64)
