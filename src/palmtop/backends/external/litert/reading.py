"""Reads a .tflite file's signature, and the precision of its matrix products.

The file is a FlatBuffer, in which ops refer to tensors by their index in the subgraph.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from palmtop.backends.lookups import Preserves, Table
from palmtop.backends.signature import InputSpec, OutputSpec, Signature
from palmtop.errors import UnsupportedError
from palmtop.importers.onnx.symbols import INPUT_DEFAULTS
from palmtop.importers.stored import StoredFile

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
_VALUE_PRESERVING_OPS = ("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")
_PRODUCTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")
_LOOKUPS = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
"""For each op that looks rows up, the positions of the table and of the indices among its operands."""


def read_manifest(path: Path) -> dict[str, Any]:
    """The manifest of a build for the file's first subgraph, which is the one that the interpreter runs."""
    with StoredFile(path).open() as file:
        main = _Subgraph(schema.Model.GetRootAs(file.read()))
    inputs = main.named_tensors("Inputs")
    outputs = main.named_tensors("Outputs")
    specs = tuple(main.input_spec(name, index, inputs) for name, index in inputs.items())
    limits = {dim: (1, None) for spec in specs for dim in spec.shape if isinstance(dim, str)}
    declared = Signature(specs, limits, tuple(map(OutputSpec, outputs)))
    signature = declared.with_lookups(list(inputs.values()), main.lookups(), main.step_back)
    return {
        "signature": signature.to_json(),
        "path": str(path),
        "input_tensors": list(inputs.values()),
        "output_tensors": list(outputs.values()),
        "details": {"model": "as given", **main.product_details()},
    }


def _items(table: Any, field: str) -> list[Any]:
    """A vector field of a FlatBuffers table, as a list."""
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _declared_shape(tensor: Any) -> list[int]:
    """A tensor's shape, with -1 for each axis whose size is free."""
    return _items(tensor, "ShapeSignature") or _items(tensor, "Shape")


def _name(table: Any) -> str:
    name: bytes = table.Name() or b""
    return name.decode(errors="replace")


class _Subgraph:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._graph = model.Subgraphs(0)
        self._tensors = _items(self._graph, "Tensors")
        codes = [max(code.BuiltinCode(), code.DeprecatedBuiltinCode()) for code in _items(model, "OperatorCodes")]
        self._ops = [(_OP_NAMES.get(codes[op.OpcodeIndex()]), op) for op in _items(self._graph, "Operators")]
        self._producers = {index: (kind, op) for kind, op in self._ops for index in _items(op, "Outputs")}

    def named_tensors(self, side: str) -> dict[str, int]:
        """The "Inputs" or the "Outputs" in order, named as in the file's SignatureDef if it has one."""
        definitions = [each for each in _items(self._model, "SignatureDefs") if each.SubgraphIndex() == 0]
        entries = _items(definitions[0], side) if definitions else []
        names = {entry.TensorIndex(): _name(entry) for entry in entries}
        named: dict[str, int] = {}
        for index in _items(self._graph, side):
            name = names.get(index) or _name(self._tensors[index])
            if not name or name in named:
                name = f"{name}_{len(named)}"
            named[name] = index
        return named

    def input_spec(self, name: str, index: int, inputs: Mapping[str, int]) -> InputSpec:
        dtype = self._type(index)
        if dtype not in np.sctypeDict:
            raise UnsupportedError(f"The input {name!r} holds {dtype}, and palmtop takes only arrays of numbers.")
        sizes = _declared_shape(self._tensors[index])
        # The file does not say which free axes must be equal. Those of token ids and of their masks always are.
        is_text = len(sizes) == 2 and "int" in dtype
        symbols = ["batch", "sequence"] if is_text else ["batch", *(f"{name}_{axis}" for axis in range(1, len(sizes)))]
        shape = tuple(size if size >= 0 else symbols[axis] for axis, size in enumerate(sizes))
        default = INPUT_DEFAULTS.get(name) if "input_ids" in inputs else None
        return InputSpec(name, np.dtype(dtype), shape, default, None)

    def lookups(self) -> Iterator[tuple[int, Table]]:
        """The indices and the table of each lookup whose table has a known number of rows."""
        for kind, op in self._ops:
            if kind in _LOOKUPS:
                table, indices = map(op.Inputs, _LOOKUPS[kind])
                axis = _gather_axis(op) if kind == "GATHER" else 0
                rows = (_declared_shape(self._tensors[table]) or [-1])[axis]
                indexes_one_axis = kind != "GATHER_ND" or _items(self._tensors[indices], "Shape")[-1:] == [1]
                if rows > 0 and indexes_one_axis:
                    # The table goes unnamed, as a converter's names for tensors run to hundreds of characters.
                    yield indices, Table("", 0, rows)

    def step_back(self, index: int) -> tuple[int, Preserves] | None:
        """The operand that a tensor was made from, if its op only moves the values about."""
        if index not in self._producers:
            return None
        kind, op = self._producers[index]
        if kind in _VALUE_PRESERVING_OPS and self._type(index) in ("int32", "int64"):
            return op.Inputs(0), Preserves.ALL_VALUES
        return None

    def product_details(self) -> dict[str, str]:
        """The detail that tells a report the precisions of the layers that have weights, and how many have each."""
        stored_as = {op.Outputs(0): op.Inputs(0) for kind, op in self._ops if kind == "DEQUANTIZE"}
        computed = {*self._producers, *_items(self._graph, "Inputs")}
        counts: Counter[str] = Counter()
        for kind, op in self._ops:
            if kind in _PRODUCTS:
                weight = stored_as.get(op.Inputs(1), op.Inputs(1))
                if weight not in computed:
                    counts[self._precision(op, weight)] += 1
        if len(counts) > 1:
            return {"products": " and ".join(f"{kind} ({count})" for kind, count in counts.most_common())}
        return {"products": next(iter(counts))} if counts else {}

    def _precision(self, op: Any, weight: int) -> str:
        """Describe one layer. `weight` is the tensor that is stored in the file, before any DEQUANTIZE."""
        activations = self._type(op.Inputs(0)).replace("float", "fp")
        weights = self._type(weight).replace("float", "fp")
        if weights == activations:
            return weights
        # Given integer weights directly, LiteRT quantises the activations as it runs.
        if weight == op.Inputs(1) and activations == "fp32" and "int" in weights:
            return f"{weights}, dynamic"
        return f"{weights} weights, {activations} activations"

    def _type(self, index: int) -> str:
        return str(_TYPE_NAMES.get(self._tensors[index].Type(), "an unknown type")).lower()


def _gather_axis(op: Any) -> int:
    if (stored := op.BuiltinOptions()) is None:
        return 0
    options = schema.GatherOptions()
    options.Init(stored.Bytes, stored.Pos)
    axis: int = options.Axis()
    return axis
