"""The ONNX file that an engine is given: the user's own, or one written from a graph."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir

from palmtop.backends import onnx_writer
from palmtop.backends.cache import Build, Section
from palmtop.backends.external.common import layers
from palmtop.backends.lookups import Preserves, Table, with_lookups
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

_KEEPS_VALUES = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_QUANTISED = ("Quantize", "QLinear", "Integer", "NBits", "QAttention", "QGemm")


class OnnxFile(NamedTuple):
    path: Path
    lasts: bool  # False if it is about to be deleted


Stage: TypeAlias = Callable[[OnnxFile, Path], Build]
"""Turns the file into what the engine loads, with a temporary folder to work in."""


def adopt(model: ModelSource, stage: Stage) -> Build | None:
    """None if the model is not in ONNX."""
    source = formats.find_model(locate(model)) if isinstance(model, str | os.PathLike) else model
    if not isinstance(source, Path | onnx.ModelProto):
        return None
    parsed = read_any_opset(source)
    _check_external_data(parsed, source)
    signature = with_lookups(_signature(parsed, source), _inputs(parsed), _lookups(parsed), _step_back)
    with draft_folder() as folder:
        if isinstance(source, Path):
            file = OnnxFile(source, lasts=True)
        else:
            file = OnnxFile(Path(folder, "model.onnx"), lasts=False)
            onnx.save(source, file.path)
        return _described(stage(file, folder), parsed, signature, "as given")


def build(graph: Graph, stage: Stage) -> Build:
    model = onnx_writer.to_onnx(graph, for_timing=True)
    with draft_folder() as folder:
        path, _ = onnx_writer.save(model, Path(folder, "model.onnx"), external=True)
        return _described(stage(OnnxFile(path, False), folder), model, Signature.of(graph), "written as ONNX")


def _described(staged: Build, model: ir.Model, signature: Signature, origin: str) -> Build:
    details = {"model": origin, **_stored_precision(model), **staged.manifest.get("details", {})}
    names = {
        name: layer_name(node)
        for node in model.graph
        for name in (node.name, *(value.name for value in node.outputs))
        if name
    }
    manifest = staged.manifest | {"signature": signature.to_json(), "details": details}
    sections: dict[str, Section] = {**staged.sections, layers.SECTION: Section.of_json(names)}
    return Build(manifest, sections)


def _stored_precision(model: ir.Model) -> dict[str, str]:
    if any(word.lower() in node.op_type.lower() for node in model.graph.all_nodes() for word in _QUANTISED):
        return {"products": "quantised in the file"}
    is_half = any(value.dtype == ir.DataType.FLOAT16 for value in model.graph.initializers.values())
    return {"weights": "fp16 in the file"} if is_half else {}


def _inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if value.const_value is None]


def _signature(model: ir.Model, source: Path | onnx.ModelProto) -> Signature:
    """palmtop's importer finds limits that a file does not declare, such as the longest length."""
    for value in model.graph.outputs:
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            raise UnsupportedError(f"The output {value.name!r} is not a tensor, and palmtop gives only tensors.")
    with suppress(UnsupportedError, ModelError):  # the engine is the judge of the nodes
        return Signature.of(importer.load(source)[0])
    declared = Signature.of(Graph(tuple(InputSizes(_inputs(model)).inputs()), {}))
    return declared._replace(outputs=tuple(OutputSpec(value.name or "") for value in model.graph.outputs))


def _check_external_data(model: ir.Model, source: Path | onnx.ModelProto) -> None:
    """Refuses external weights that are missing, cut short or outside the model's folder."""
    weights = TensorLoader(source if isinstance(source, Path) else None)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(x := value.const_value, ir.ExternalTensor):  # as bytes, since it may be of any type
                shape = ir.Shape([x.nbytes])
                weights.constant(
                    ir.ExternalTensor(x.location, x.offset, x.length, ir.DataType.UINT8, shape=shape, name=x.name or "")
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
    node = value.producer()
    if node is None or node.op_type not in _KEEPS_VALUES or not _keeps_integers(node):
        return None
    operand = next(iter(node.inputs), None)
    return None if operand is None else (operand, Preserves.ALL_VALUES)


def _keeps_integers(node: ir.Node) -> bool:
    return node.attributes.get_int("to", ir.DataType.INT64) in (ir.DataType.INT32, ir.DataType.INT64)
