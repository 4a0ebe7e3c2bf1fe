"""A model as plain data for `js/replay.js`, and its weights.

sizes      the symbolic dimensions. Anywhere else, {"size": i} stands for the value of one
kinds      each distinct `type` and `shape`, once
operands   in order, each with the place of its `kind`, and one of
               input    the place of the model's input that fills it
               offset   where its bytes are in the weights
               count    its first value, after which it counts up
               method   of MLGraphBuilder, with `arguments`, and its layer's `label` if that has one.
                        In the arguments, {"operand": i} stands for an earlier one
outputs    the operand of each of the model's outputs
guards     `least <= value < end` must hold throughout an `input`, before a run, or an `operand`, after it
wide       the parameters, by method, that are given int64. If a browser lacks one, int32 stands in throughout
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from palmtop.backends.backend import refuse_unsupported
from palmtop.backends.cache import Section
from palmtop.backends.lowering.buffers import Weights
from palmtop.backends.webnn.choices import ALLOWED, DEFAULTS
from palmtop.backends.webnn.lowering import Lowering
from palmtop.backends.webnn.operands import Call, Counted, Feed, Stored, reshape
from palmtop.graph import INT64, Array, Dim, DType, Graph, Node, Shape, dims
from palmtop.graph.graph import ancestors


def make_plan(graph: Graph, precision: str) -> tuple[dict[str, Any], Section]:
    lowering = Lowering(graph, precision)
    refuse_unsupported("webnn", lowering.graph, lowering.refused.get)
    read = {x for user in ancestors([*lowering.outputs, *(x for x, _ in lowering.guarded)]) for x in user.inputs}
    outputs = [_as_end(x, read) for x in lowering.outputs]
    checked = [(x if isinstance(x.op, Feed) else _as_end(x, read), guard) for x, guard in lowering.guarded]
    nodes = ancestors([*outputs, *(x for x, _ in checked if not isinstance(x.op, Feed))])
    writer = _Writer(nodes)
    operands = [writer.operand(x, lowering.origins.get(x, x).name) for x in nodes]
    guards = [
        writer.encode(guard._asdict()) | ({"input": x.op.place} if isinstance(x.op, Feed) else writer.encode(x))
        for x, guard in checked
    ]
    kinds = [{"type": dtype.name, "shape": writer.encode(shape)} for dtype, shape in writer.kinds]
    plan = {
        "sizes": list(map(dims.to_json, writer.sizes)),
        "kinds": kinds,
        "operands": operands,
        "outputs": [writer.numbers[x] for x in outputs],
        "guards": guards,
        "wide": wide_parameters(nodes),
        "defaults": DEFAULTS,
        "allowed": ALLOWED,
    }
    return plan, Section(writer.weights.size, writer.weights.write)


def wide_parameters(operands: Sequence[Node]) -> list[tuple[str, str]]:
    if any(x.dtype == np.uint32 for x in operands):  # It computes in int64, for which int32 cannot stand in.
        return []
    calls = ((y.op.method, [*y.op.operands(), ("output", y)]) for y in operands if isinstance(y.op, Call))
    return sorted({(method, name) for method, named in calls for name, x in named if x.dtype == INT64})


def _as_end(x: Node, read: set[Node]) -> Node:
    """An output may be no input or constant, and Chromium crashes on a convolution that an activation also reads."""
    return x if isinstance(x.op, Call) and x not in read else reshape(x, x.shape)


class _Writer:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self.numbers = {node: number for number, node in enumerate(nodes)}
        self.sizes: dict[Dim, int] = {}
        self.kinds: dict[tuple[DType, Shape], int] = {}
        self.weights = Weights()
        self._offsets: dict[tuple[Stored, object], int] = {}

    def operand(self, x: Node, label: str) -> dict[str, Any]:
        common: dict[str, Any] = {"kind": self.kinds.setdefault((x.dtype, x.shape), len(self.kinds))}
        match x.op:
            case Feed(place):
                return common | {"input": place}
            case Counted(start):
                return common | {"count": self.encode(start)}
            case Stored():
                return common | {"offset": self._offset(x, x.op)}
        assert isinstance(x.op, Call)
        called = {"method": x.op.method, "arguments": self.encode(list(x.op.arguments.values()))}
        optional = {"label": label, "ofNothing": self.encode(x.op.of_nothing)}
        return common | called | {name: value for name, value in optional.items() if value}

    def encode(self, value: Any) -> Any:
        """Numbers that JSON cannot hold become the text that JavaScript converts to them."""
        match value:
            case Node():
                return {"operand": self.numbers[value]}
            case dims.Expr():
                return {"size": self.sizes.setdefault(value, len(self.sizes))}
            case dict():
                return {name: self.encode(item) for name, item in value.items()}
            case list() | tuple():
                return list(map(self.encode, value))
            case float() if not math.isfinite(value):
                return json.dumps(value)
            case int() if abs(value) > 2**53:
                return str(value)
        return value

    def _offset(self, x: Node, stored: Stored) -> int:
        def make() -> list[Array]:
            return [np.ascontiguousarray(stored.read(), x.dtype)]

        if (key := (stored, x.dtype)) not in self._offsets:
            self._offsets[key] = self.weights.size
            self.weights.add(dims.fixed(x.size) * x.dtype.itemsize, make)
        return self._offsets[key]
