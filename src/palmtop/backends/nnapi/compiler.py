"""Compiles a graph to NNAPI plans, one for each feature level that makes a difference, and their shared weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palmtop.backends.cache import Section
from palmtop.backends.lowering.weights import WeightStore
from palmtop.backends.nnapi.builder import NnapiBuilder
from palmtop.backends.nnapi.lowering import kernel_table, lower_nodes
from palmtop.backends.nnapi.operands import (
    FUSES_ACTIVATION,
    NO_ACTIVATION,
    SCALAR_TYPES,
    TENSOR_TYPES,
    Call,
    HostInput,
    Parameter,
    Stored,
    call,
    float_constant,
)  # fmt: skip
from palmtop.backends.nnapi.plan import LEVELS, NnapiPlan, Operand, Operation, Port
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array, Graph, Node, dims, substitute
from palmtop.graph.graph import ancestors, with_operands
from palmtop.passes.legalize import legalize
from palmtop.passes.legalize.low_precision import FP16_MASK
from palmtop.passes.matching import is_small


class Lowered(NamedTuple):
    plans: Mapping[int, NnapiPlan]  # by the lowest feature level that each is for
    weights: Section
    relaxed: bool  # whether drivers may compute float32 in fp16


class _SharedWeights(WeightStore):
    """Stores each constant once, whichever plans use it."""

    def __init__(self, relaxed: bool) -> None:
        super().__init__()
        self._relaxed = relaxed
        self._offsets: dict[object, int] = {}
        self.add(1, lambda: [np.zeros(1, np.uint8)])  # the file is never empty, so that it can be mapped

    def offset(self, stored: Stored) -> int:
        key = self._values(stored).tobytes() if is_small(stored.source) else replace(stored, shape=())
        if key not in self._offsets:
            size = dims.fixed(stored.source.size) * stored.dtype.itemsize
            self._offsets[key] = self.add(size, lambda: [self._values(stored)]).position
        return self._offsets[key]

    def _values(self, stored: Stored) -> Array:
        values = np.ascontiguousarray(stored.source.load().reshape(stored.source_rows, -1).T, stored.dtype).ravel()
        if self._relaxed and stored.dtype == FLOAT32 and is_small(stored.source):
            # The lowest float, as a mask, would become -inf, and then NaN wherever it is multiplied by zero.
            overflows = np.isfinite(values) & (np.abs(values) > np.finfo(np.float16).max)
            return np.where(overflows, np.copysign(FP16_MASK, values), values)
        return values


def lower(graph: Graph, settings: Settings) -> Lowered:
    graph = legalize(graph, kernel_table(settings.precision)).require("nnapi")
    relaxed = settings.precision == "fp16"
    weights = _SharedWeights(relaxed)
    plans: dict[int, NnapiPlan] = {}
    for level in LEVELS:
        build = lower_nodes(graph, level, relaxed=relaxed)
        assert not build.unsupported, "every feature level takes the same nodes"
        plan = _make_plan(build, weights, fuses=not settings.no_fuse)
        if plan not in plans.values():
            plans[level] = plan
    return Lowered(plans, Section(weights.size, weights.write), relaxed)


def _make_plan(build: NnapiBuilder, weights: _SharedWeights, *, fuses: bool) -> NnapiPlan:
    """The plan's outputs are the operands that the runtime checks, followed by the model's own outputs."""
    checked = [operand for operand, _ in build.guards]
    returned = [build.operands[output] for output in build.graph.outputs.values()]
    graph = _name_and_merge([*checked, *returned], build.layer_names)
    if fuses:
        graph = _fuse_activations(graph)
    results: list[Node] = []
    for result in graph.outputs.values():
        # NNAPI wants each output to be the result of an operation of its own.
        needs_copy = not isinstance(result.op, Call) or result in results
        results.append(call("RESHAPE", result.shape, result, result.shape) if needs_copy else result)

    indices = {node: index for index, node in enumerate(ancestors(results))}
    inputs = tuple(Port(indices[x], x.op.tensor, x.op.guard) for x in indices if isinstance(x.op, HostInput))
    if not inputs:
        raise UnsupportedError("NNAPI cannot run a model whose outputs depend on no input. Use -b cpu.")
    operations = tuple(
        Operation(x.op.name, tuple(indices[source] for source in x.inputs), indices[x], x.name)
        for x in indices
        if isinstance(x.op, Call)
    )
    outputs = (
        *(Port(indices[x], None, guard) for x, (_, guard) in zip(results, build.guards, strict=False)),
        *(Port(indices[x], tensor, None) for tensor, x in enumerate(results[len(checked) :])),
    )
    return NnapiPlan(tuple(_describe_operand(node, weights) for node in indices), operations, inputs, outputs)


def _name_and_merge(results: list[Node], layer_names: Mapping[Node, str]) -> Graph:
    """Return a graph of operands in which each has its layer's name, and equal ones are merged."""

    def name(old: Node, new: Mapping[Node, Node]) -> Node:
        return replace(with_operands(old, new), name=layer_names.get(old, ""))

    return substitute(Graph((), {str(index): node for index, node in enumerate(results)}), name)


def _fuse_activations(graph: Graph) -> Graph:
    """Move each activation, which was emitted on a multiplication by 1, into the operation that it follows."""

    def fuse(old: Node, new: Mapping[Node, Node]) -> Node | None:
        is_activation = isinstance(old.op, Call) and old.op.name == "MUL" and old.inputs[1].op == float_constant(1).op
        if not is_activation or graph.only_user(old.inputs[0]) is not old:
            return None
        source, _, fuse_code = (new[x] for x in old.inputs)
        if not isinstance(source.op, Call) or source.op.name not in FUSES_ACTIVATION:
            return None
        # The activation is the last parameter, unless the optional ones follow it, which start with a bool.
        index = next((i for i, x in enumerate(source.inputs) if x.dtype.kind == "b"), len(source.inputs)) - 1
        if source.inputs[index].op != Parameter((NO_ACTIVATION,), fuse_code.dtype, ()):
            return None
        return replace(source, inputs=(*source.inputs[:index], fuse_code, *source.inputs[index + 1 :]))

    return substitute(graph, fuse)


def _describe_operand(node: Node, weights: _SharedWeights) -> Operand:
    described = Operand((TENSOR_TYPES if node.shape else SCALAR_TYPES)[node.dtype], node.shape)
    if isinstance(node.op, Stored):
        return described._replace(offset=weights.offset(node.op))
    return described._replace(values=node.op.values) if isinstance(node.op, Parameter) else described
