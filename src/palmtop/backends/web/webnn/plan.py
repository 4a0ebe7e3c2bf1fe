"""Writes a model as plain data for `js/replay.js`, and its weights. The plan has these fields:

sizes            The steps that compute symbolic dimensions. Anywhere else, {"size": i} stands for the value of one.
templates        What an operand can be, each listed once, since layers repeat. A template has a `type`, a `shape` and
                 one of:
                   input   the index of the model's input that fills it
                   stored  true, for a constant in the weights
                   count   its first value, after which it counts up
                   method  a method of MLGraphBuilder, with its `arguments`, and the `label` of the first layer that
                           uses the template. In the arguments, {"source": i} stands for the operand's ith source.
operands         In order of computation. Each is the index of its template, followed by the indices of its sources or,
                 if it is stored, by its offset in the weights.
outputs          The operand of each of the model's outputs.
guards           Ranges that must hold throughout an `input`, before a run, or an `operand`, after it.
int64Parameters  The parameters, by method, that are given int64. If a browser lacks one, int32 stands in throughout.
overflowFlags    Operands that are computed only if int32 stands in. Each is 1 if the layer `name` has overflowed.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from palmtop.backends.cache import Section
from palmtop.backends.lowering.weights import WeightStore
from palmtop.backends.signature import Signature
from palmtop.backends.size_table import SizeTable
from palmtop.backends.web.webnn.choices import ALLOWED, DEFAULTS
from palmtop.backends.web.webnn.lowering import lower_nodes, lower_overflow_flags
from palmtop.backends.web.webnn.operands import Call, Counter, HostInput, Stored, call
from palmtop.backends.web.webnn.support import kernel_table
from palmtop.graph import INT64, Array, Graph, Node, dims
from palmtop.graph.graph import ancestors
from palmtop.passes.legalize import legalize


def make_plan(graph: Graph, precision: str) -> tuple[dict[str, Any], Section]:
    build = lower_nodes(legalize(graph, kernel_table(precision)).require("webnn"), precision)
    needed = ancestors([*build.outputs, *(x for x, _ in build.guards)])
    read = {x for user in needed for x in user.inputs}
    outputs = [_as_output(x, read) for x in build.outputs]
    checked = [(x if isinstance(x.op, HostInput) else _as_output(x, read), guard) for x, guard in build.guards]
    results = [*outputs, *(x for x, _ in checked if not isinstance(x.op, HostInput))]
    in_int64 = int64_parameters(ancestors(results))
    overflow_flags = lower_overflow_flags(build) if in_int64 else {}

    nodes = ancestors([*results, *overflow_flags.values()])
    writer = _PlanWriter(nodes, SizeTable(Signature.of(graph).limits))
    operands = [writer.operand(x, build.origins.get(x, x).name) for x in nodes]
    guards = [
        writer.encode(guard._asdict())
        | ({"input": x.op.index} if isinstance(x.op, HostInput) else {"operand": writer.indices[x]})
        for x, guard in checked
    ]
    flags = [{"operand": writer.indices[flag], "name": x.name or x.op.kind} for x, flag in overflow_flags.items()]
    plan = {
        "sizes": writer.sizes.steps,
        "templates": writer.templates,
        "operands": operands,
        "outputs": [writer.indices[x] for x in outputs],
        "guards": guards,
        "int64Parameters": in_int64,
        "overflowFlags": flags,
        "defaults": DEFAULTS,
        "allowed": ALLOWED,
    }
    return plan, Section(writer.weights.size, writer.weights.write)


def int64_parameters(operands: Sequence[Node]) -> list[tuple[str, str]]:
    """Return each method and parameter that is given int64, or none if int32 could not stand in for it."""
    if any(x.dtype == np.uint32 for x in operands):  # uint32 is computed in int64, and needs its range
        return []
    calls = ((y.op.method, [*y.op.operands(), ("output", y)]) for y in operands if isinstance(y.op, Call))
    return sorted({(method, name) for method, named in calls for name, x in named if x.dtype == INT64})


def _as_output(x: Node, read: set[Node]) -> Node:
    """Copy an operand that cannot be an output itself.

    WebNN allows no input or constant as one, and Chromium crashes on a convolution that an activation also reads.
    """
    return x if isinstance(x.op, Call) and x not in read else call("reshape", x.shape, input=x, newShape=x.shape)


class _PlanWriter:
    def __init__(self, nodes: tuple[Node, ...], sizes: SizeTable) -> None:
        self.indices = {node: index for index, node in enumerate(nodes)}
        self.sizes = sizes
        self.templates: list[dict[str, Any]] = []
        self._template_indices: dict[object, int] = {}
        self.weights = WeightStore()
        self._offsets: dict[tuple[Stored, object], int] = {}

    def operand(self, x: Node, label: str) -> list[int]:
        template = {"type": x.dtype.name, "shape": self.encode(x.shape), **self._source_fields(x)}
        # The sources' types are in the key, so a browser that refuses a template refuses the layer in its label.
        key = json.dumps(template), *((source.dtype, source.shape) for source in x.inputs)
        if key not in self._template_indices:
            self._template_indices[key] = len(self.templates)
            self.templates.append(template | {"label": label} if label and isinstance(x.op, Call) else template)
        rest = [self._offset(x, x.op)] if isinstance(x.op, Stored) else [self.indices[source] for source in x.inputs]
        return [self._template_indices[key], *rest]

    def _source_fields(self, x: Node) -> dict[str, Any]:
        match x.op:
            case HostInput(index):
                return {"input": index}
            case Counter(start):
                return {"count": self.encode(start)}
            case Call(method, arguments, if_empty):
                called = {"method": method, "arguments": self.encode(list(arguments.values()), x.inputs)}
                return called | ({"ifEmpty": self.encode(if_empty)} if if_empty else {})
        return {"stored": True}

    def encode(self, value: Any, sources: Sequence[Node] = ()) -> Any:
        """Convert a value to JSON. A number that JSON cannot hold becomes the text that JavaScript converts to it."""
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

        key = stored, x.dtype
        if key not in self._offsets:
            self._offsets[key] = self.weights.size
            self.weights.add(dims.fixed(x.size) * x.dtype.itemsize, make)
        return self._offsets[key]
