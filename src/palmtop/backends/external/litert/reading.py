"""Reads from a .tflite file what it takes and gives, and what it multiplies in."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from palmtop.backends.lookups import Preserves, Table, with_lookups
from palmtop.backends.signature import InputSpec, OutputSpec, Signature
from palmtop.errors import UnsupportedError
from palmtop.importers.onnx.symbols import INPUT_DEFAULTS
from palmtop.importers.stored import StoredFile

_OPS, _TYPES = (
    {code: name for name, code in vars(names).items() if name.isupper()}
    for names in (schema.BuiltinOperator, schema.TensorType)
)
_KEEPS_VALUES = ("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")
_PRODUCTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")
_LOOKUPS = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}  # the places of table and indices


def describe(path: Path) -> dict[str, Any]:
    """A manifest for the file's main subgraph, which is the one that the interpreter runs."""
    with StoredFile(path).open() as file:
        main = _Subgraph(schema.Model.GetRootAs(file.read()))
    inputs, outputs = main.named("Inputs"), main.named("Outputs")
    specs = tuple(main.spec(name, slot, inputs) for name, slot in inputs.items())
    limits = {dim: (1, None) for spec in specs for dim in spec.shape if isinstance(dim, str)}
    slots = list(inputs.values()), list(outputs.values())
    details = {"model": "as given", **main.products()}
    declared = Signature(specs, limits, tuple(map(OutputSpec, outputs)))
    signature = with_lookups(declared, slots[0], main.lookups(), main.step_back)
    return {"signature": signature.to_json(), "path": str(path), "slots": slots, "details": details}


def _items(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _name(table: Any) -> str:
    name: bytes = table.Name() or b""
    return name.decode(errors="replace")


class _Subgraph:
    def __init__(self, model: Any) -> None:
        self._model, self._graph = model, model.Subgraphs(0)
        self._tensors = _items(self._graph, "Tensors")
        codes = [max(code.BuiltinCode(), code.DeprecatedBuiltinCode()) for code in _items(model, "OperatorCodes")]
        self._ops = [(_OPS.get(codes[op.OpcodeIndex()]), op) for op in _items(self._graph, "Operators")]
        self._producers = {slot: (kind, op) for kind, op in self._ops for slot in _items(op, "Outputs")}

    def named(self, side: str) -> dict[str, int]:
        """The inputs or outputs in order, under the names of the file's signature if it has one."""
        signatures = [x for x in _items(self._model, "SignatureDefs") if x.SubgraphIndex() == 0]
        names = {x.TensorIndex(): _name(x) for signature in signatures[:1] for x in _items(signature, side)}
        named: dict[str, int] = {}
        for slot in _items(self._graph, side):
            name = names.get(slot) or _name(self._tensors[slot])
            named[name if name and name not in named else f"{name}_{len(named)}"] = slot
        return named

    def spec(self, name: str, slot: int, inputs: Mapping[str, int]) -> InputSpec:
        tensor, kind = self._tensors[slot], self._type(slot)
        if kind not in np.sctypeDict:
            raise UnsupportedError(f"The input {name!r} holds {kind}, and palmtop takes only arrays of numbers.")
        sizes = _items(tensor, "ShapeSignature") or _items(tensor, "Shape")
        # The file does not say which free axes go together. Those of ids and their masks always do.
        is_text = len(sizes) == 2 and "int" in kind
        symbols = ["batch", "sequence"] if is_text else ["batch", *(f"{name}_{axis}" for axis in range(1, len(sizes)))]
        shape = tuple(size if size >= 0 else symbols[axis] for axis, size in enumerate(sizes))
        return InputSpec(name, np.dtype(kind), shape, INPUT_DEFAULTS.get(name) if "input_ids" in inputs else None, None)

    def lookups(self) -> Iterator[tuple[int, Table]]:
        """The indices and the table of each lookup whose table has a known number of rows."""
        for kind, op in self._ops:
            if kind in _LOOKUPS:
                table, indices = map(op.Inputs, _LOOKUPS[kind])
                axis = _gather_axis(op) if kind == "GATHER" else 0
                tensor = self._tensors[table]
                rows = (_items(tensor, "ShapeSignature") or _items(tensor, "Shape") or [-1])[axis]
                if rows > 0 and (kind != "GATHER_ND" or _items(self._tensors[indices], "Shape")[-1:] == [1]):
                    yield indices, Table("", 0, rows)  # A converter's names for tensors run to hundreds of characters.

    def step_back(self, slot: int) -> tuple[int, Preserves] | None:
        if slot not in self._producers:
            return None
        kind, op = self._producers[slot]
        if kind in _KEEPS_VALUES and self._type(slot) in ("int32", "int64"):
            return op.Inputs(0), Preserves.ALL_VALUES
        return None

    def products(self) -> dict[str, str]:
        """How many layers have each type of weights and of activations."""
        stored = {op.Outputs(0): op.Inputs(0) for kind, op in self._ops if kind == "DEQUANTIZE"}
        computed = {slot for _, op in self._ops for slot in _items(op, "Outputs")} | {*_items(self._graph, "Inputs")}
        counts: Counter[str] = Counter()
        for op in (op for kind, op in self._ops if kind in _PRODUCTS):
            if (weight := stored.get(op.Inputs(1), op.Inputs(1))) not in computed:
                activations, weights = (self._type(slot).replace("float", "fp") for slot in (op.Inputs(0), weight))
                if weights == activations:
                    counts[weights] += 1
                else:
                    is_dynamic = weight == op.Inputs(1) and activations == "fp32" and "int" in weights
                    counts[
                        f"{weights}, dynamic" if is_dynamic else f"{weights} weights, {activations} activations"
                    ] += 1
        if len(counts) > 1:
            return {"products": " and ".join(f"{kind} ({count})" for kind, count in counts.most_common())}
        return {"products": next(iter(counts))} if counts else {}

    def _type(self, slot: int) -> str:
        return str(_TYPES.get(self._tensors[slot].Type(), "an unknown type")).lower()


def _gather_axis(op: Any) -> int:
    if (stored := op.BuiltinOptions()) is None:
        return 0
    options = schema.GatherOptions()
    options.Init(stored.Bytes, stored.Pos)
    axis: int = options.Axis()
    return axis
