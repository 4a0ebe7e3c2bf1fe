"""A model as plain data for `js/replay.js`, and its weights.

sizes      the steps that compute symbolic dimensions. Anywhere else, {"size": i} stands for the value of one
forms      what operands can be, each once, since layers repeat. A form has a `type`, a `shape` and one of
               input    the place of the model's input that fills it
               stored   true
               count    its first value, after which it counts up
               method   of MLGraphBuilder, with `arguments`, and the `label` of the first layer that has this form.
                        In the arguments, {"source": i} stands for the ith of the operand's sources
operands   in order: the place of its form, then the places of its sources or, if it is stored, its bytes' offset
outputs    the operand of each of the model's outputs
guards     `min <= value < end` must hold throughout an `input`, before a run, or an `operand`, after it
wide       the parameters, by method, that are given int64. If a browser lacks one, int32 stands in throughout
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from palmtop.backends.backend import refuse_unsupported
from palmtop.backends.cache import Section
from palmtop.backends.lowering.weights import WeightStore
from palmtop.backends.signature import Signature
from palmtop.backends.size_table import SizeTable
from palmtop.backends.web.webnn.choices import ALLOWED, DEFAULTS
from palmtop.backends.web.webnn.lowering import Lowering
from palmtop.backends.web.webnn.operands import Call, Counted, Feed, Stored, reshape
from palmtop.graph import INT64, Array, Graph, Node, dims
from palmtop.graph.graph import ancestors


def make_plan(graph: Graph, precision: str) -> tuple[dict[str, Any], Section]:
    lowering = Lowering(graph, precision)
    refuse_unsupported("webnn", lowering.graph, lowering.refused.get)
    read = {x for user in ancestors([*lowering.outputs, *(x for x, _ in lowering.guarded)]) for x in user.inputs}
    outputs = [_as_end(x, read) for x in lowering.outputs]
    checked = [(x if isinstance(x.op, Feed) else _as_end(x, read), guard) for x, guard in lowering.guarded]
    nodes = ancestors([*outputs, *(x for x, _ in checked if not isinstance(x.op, Feed))])
    writer = _Writer(nodes, SizeTable(Signature.of(graph).limits))
    operands = [writer.operand(x, lowering.origins.get(x, x).name) for x in nodes]
    guards = [
        writer.encode(guard._asdict())
        | ({"input": x.op.place} if isinstance(x.op, Feed) else {"operand": writer.numbers[x]})
        for x, guard in checked
    ]
    plan = {
        "sizes": writer.sizes.steps,
        "forms": writer.forms,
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
    def __init__(self, nodes: tuple[Node, ...], sizes: SizeTable) -> None:
        self.numbers = {node: number for number, node in enumerate(nodes)}
        self.sizes = sizes
        self.forms: list[dict[str, Any]] = []
        self._places: dict[object, int] = {}
        self.weights = WeightStore()
        self._offsets: dict[tuple[Stored, object], int] = {}

    def operand(self, x: Node, label: str) -> list[int]:
        form = {"type": x.dtype.name, "shape": self.encode(x.shape), **self._making(x)}
        # With the sources' types in the key, a browser that refuses a form refuses the layer that it is labelled with.
        key = json.dumps(form), *((source.dtype, source.shape) for source in x.inputs)
        if key not in self._places:
            self._places[key] = len(self.forms)
            self.forms.append(form | {"label": label} if label and isinstance(x.op, Call) else form)
        rest = [self._offset(x, x.op)] if isinstance(x.op, Stored) else [self.numbers[source] for source in x.inputs]
        return [self._places[key], *rest]

    def _making(self, x: Node) -> dict[str, Any]:
        match x.op:
            case Feed(place):
                return {"input": place}
            case Counted(start):
                return {"count": self.encode(start)}
            case Call(method, arguments, of_nothing):
                called = {"method": method, "arguments": self.encode(list(arguments.values()), x.inputs)}
                return called | ({"ofNothing": self.encode(of_nothing)} if of_nothing else {})
        return {"stored": True}

    def encode(self, value: Any, sources: Sequence[Node] = ()) -> Any:
        """Numbers that JSON cannot hold become the text that JavaScript converts to them."""
        match value:
            case Node():
                return {"source": sources.index(value)}
            case dims.Expr():
                return {"size": self.sizes.size(value)}
            case dict():
                return {name: self.encode(item, sources) for name, item in value.items()}
            case list() | tuple():
                return [self.encode(item, sources) for item in value]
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
