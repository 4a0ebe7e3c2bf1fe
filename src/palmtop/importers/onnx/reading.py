"""Reads a file or a proto into a model that is ready to translate: functions inlined, nodes sorted, none dead."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from palmtop.errors import ModelError, UnsupportedError
from palmtop.graph.limits import MAX_NODES
from palmtop.importers.stamps import watch
from palmtop.importers.stored import FileBytes, StoredFile

OLDEST_OPSET = 11
MAX_INLINE_TENSOR_BYTES = 1024
"""The data of a larger initializer stays in the file until it is needed."""

# Protobuf's wire types
VARINT, DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}


def read_model(source: Path | onnx.ModelProto) -> ir.Model:
    """Read a model, and check that palmtop can translate its opset."""
    model = read_any_opset(source)
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset_of(model) <= newest:
        raise UnsupportedError(
            f"{_display_name(source)} uses ONNX opset {opset_of(model)}, and palmtop reads {OLDEST_OPSET} to {newest}. "
            "Export it with one of those, or convert it with onnx.version_converter."
        )
    return model


def read_any_opset(source: Path | onnx.ModelProto) -> ir.Model:
    """Read a model of any opset, which another engine may be able to run even if palmtop cannot."""
    name = _display_name(source)
    proto = _read_file(source) if isinstance(source, Path) else source
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(f"{name} lacks outputs or an opset, so it is cut short or not a model. Export it again.")
    try:
        count = _count_nodes(proto)
        if count > MAX_NODES:
            raise UnsupportedError(f"{name} has {count:,} nodes, and the limit is {MAX_NODES:,}. Export it in parts.")
        model = ir.from_proto(proto)
        if isinstance(source, Path):
            _watch_external_data(model, source.parent)
        InlinePass()(model)
        model.graph.sort()
        RemoveUnusedNodesPass()(model)
    except (ValueError, RuntimeError) as error:
        raise ModelError(f"{name} is not a valid model: {_first_cause(error)}") from error
    return model


def _watch_external_data(model: ir.Model, folder: Path) -> None:
    """Record every external data file, since another engine also reads tensors that palmtop drops or cannot import."""
    tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    attributes = (attribute for node in model.graph.all_nodes() for attribute in node.attributes.values())
    tensors += [attribute.value for attribute in attributes if attribute.type == ir.AttributeType.TENSOR]
    for location in {tensor.location for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}:
        watch(folder / location)


def _count_nodes(model: onnx.ModelProto) -> int:
    """Count the nodes that the model will have once its functions are inlined. A small file can expand enormously."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}
    calling: set[object] = set()

    @functools.cache
    def in_function(key: tuple[str, str, str]) -> int:
        if key in calling:
            raise ValueError(f"the function {key[1]} calls itself")
        calling.add(key)
        return count(bodies[key])

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            total += max(1, in_function(key)) if key in bodies else 1
            total += sum(count(attribute.g.node) for attribute in node.attribute if attribute.HasField("g"))
        return total

    return count(model.graph.node)


def _display_name(source: Path | onnx.ModelProto) -> str:
    return str(source) if isinstance(source, Path) else "the ONNX model"


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", OLDEST_OPSET))


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _read_file(path: Path) -> onnx.ModelProto:
    try:
        if not watch(path).stat().st_size:
            raise ModelError(f"{path} is empty. Download or export it again.")
        with StoredFile(path).open() as file:
            return _parse_without_weights(FileBytes(file), path.name)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeEncodeError as error:
        raise ModelError(f"the name {path.name!r} is not UTF-8, which ONNX requires. Rename the file.") from error
    except DecodeError as error:
        raise ModelError(f"{path} is cut short or is not an ONNX file. Download or export it again.") from error


class _Field(NamedTuple):
    """One field of a protobuf message, as offsets into the file. `body` leaves out its tag and length."""

    number: int
    whole: slice
    body: slice


def _parse_without_weights(data: FileBytes, file_name: str) -> onnx.ModelProto:
    """Parse a model, with each large initializer turned into external data that lies in the model's own file.

    Protobuf's parser alone would hold all the weights twice while parsing, and once from then on.
    """
    model = onnx.ModelProto()
    for field in _fields(data, slice(0, len(data))):
        if field.number != model.GRAPH_FIELD_NUMBER:
            model.MergeFromString(data[field.whole])
            continue
        for part in _fields(data, field.body):
            if part.number == model.graph.INITIALIZER_FIELD_NUMBER:
                _parse_tensor(model.graph.initializer.add(), data, part.body, file_name)
            else:
                model.graph.MergeFromString(data[part.whole])
    return model


def _parse_tensor(tensor: onnx.TensorProto, data: FileBytes, message: slice, file_name: str) -> None:
    """Parse one initializer into `tensor`. Large raw data is replaced by a reference to its place in the file."""
    kept = []
    external = {}
    for field in _fields(data, message):
        length = field.body.stop - field.body.start
        if field.number == tensor.RAW_DATA_FIELD_NUMBER and length > MAX_INLINE_TENSOR_BYTES:
            external = {"location": file_name, "offset": field.body.start, "length": length}
        else:
            kept.append(data[field.whole])
    tensor.MergeFromString(b"".join(kept))
    if external:
        tensor.data_location = tensor.EXTERNAL
        for key, value in external.items():
            tensor.external_data.add(key=key, value=str(value))


def _fields(data: FileBytes, message: slice) -> Iterator[_Field]:
    start = message.start
    while start < message.stop:
        tag, body = _varint(data, start)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            _, end = _varint(data, body)
        elif wire_type == DELIMITED:
            length, body = _varint(data, body)
            end = body + length
        elif wire_type in FIXED_BYTES:
            end = body + FIXED_BYTES[wire_type]
        else:
            raise DecodeError(f"unknown wire type {wire_type}")
        if end > message.stop:
            raise DecodeError("a field runs past the end of its message")
        yield _Field(number, slice(start, end), slice(body, end))
        start = end


def _varint(data: FileBytes, start: int) -> tuple[int, int]:
    """Decode the variable-length integer at `start`. Returns its value and the offset after it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("a number has no end")
