"""From a graph to its plans, one for each feature level that makes a difference, and the weights that they share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palmtop.backends.backend import refuse_unsupported
from palmtop.backends.cache import Section
from palmtop.backends.guards import Guard
from palmtop.backends.lowering.weights import WeightStore
from palmtop.backends.nnapi.lowering import Lowering
from palmtop.backends.nnapi.operands import FUSING, SCALAR_TYPES, TENSOR_TYPES, Call, Feed, Numbers, Stored, call, real
from palmtop.backends.nnapi.plan import LEVELS, Operand, Operation, Plan, Port
from palmtop.backends.settings import Settings
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array, Graph, Node, dims, substitute
from palmtop.graph.graph import ancestors, with_operands
from palmtop.passes.legalize.halves import HALF_MASK
from palmtop.passes.legalize.idioms import name_idioms
from palmtop.passes.matching import is_small


class Lowered(NamedTuple):
    plans: Mapping[int, Plan]  # by the lowest feature level that each is for
    weights: Section
    relaxed: bool


class _Weights(WeightStore):
    """Each constant is stored once, whichever plans use it."""

    def __init__(self, relaxed: bool) -> None:
        super().__init__()
        self._relaxed, self._offsets = relaxed, dict[object, int]()
        self.add(1, lambda: [np.zeros(1, np.uint8)])  # never empty, so that it can be mapped

    def offset(self, stored: Stored) -> int:
        key = self._values(stored).tobytes() if is_small(stored.source) else replace(stored, shape=())
        if key not in self._offsets:
            size = dims.fixed(stored.source.size) * stored.dtype.itemsize
            self._offsets[key] = self.add(size, lambda: [self._values(stored)]).position
        return self._offsets[key]

    def _values(self, stored: Stored) -> Array:
        values = np.ascontiguousarray(stored.source.load().reshape(stored.turned_rows, -1).T, stored.dtype).ravel()
        if self._relaxed and stored.dtype == FLOAT32 and is_small(stored.source):
            # The lowest float, as a mask, would become -inf, and then NaN wherever it is multiplied by zero.
            overflows = np.isfinite(values) & (np.abs(values) > np.finfo(np.float16).max)
            return np.where(overflows, np.copysign(HALF_MASK, values), values)
        return values


def lower(graph: Graph, settings: Settings) -> Lowered:
    relaxed, graph = settings.precision == "fp16", name_idioms(graph)
    weights = _Weights(relaxed)
    plans: dict[int, Plan] = {}
    for level in LEVELS:
        lowering = Lowering(graph, level, relaxed)
        refuse_unsupported("nnapi", graph, lowering.refused.get)
        if (plan := _plan(graph, lowering, weights, not settings.no_fuse)) not in plans.values():
            plans[level] = plan
    return Lowered(plans, Section(weights.size, weights.write), relaxed)


def _plan(graph: Graph, lowering: Lowering, weights: _Weights, fuses: bool) -> Plan:
    ends: list[tuple[Node, int | None, Guard | None]] = [
        *((held, None, guard) for held, guard in lowering.guarded),
        *((lowering.held[output], place, None) for place, output in enumerate(graph.outputs.values())),
    ]
    results: list[Node] = []
    for result in _tidied([held for held, _, _ in ends], lowering.layers, fuses):
        is_own = isinstance(result.op, Call) and result not in results  # as NNAPI wants each output
        results.append(result if is_own else call("RESHAPE", result.shape, result, result.shape))
    numbers = {node: number for number, node in enumerate(ancestors(results))}
    inputs = tuple(Port(numbers[x], x.op.tensor, x.op.guard) for x in numbers if isinstance(x.op, Feed))
    if not inputs:
        raise UnsupportedError("NNAPI cannot run a model whose outputs depend on no input. Use -b cpu.")
    operations = tuple(
        Operation(x.op.name, tuple(numbers[source] for source in x.inputs), numbers[x], x.name)
        for x in numbers
        if isinstance(x.op, Call)
    )
    outputs = tuple(Port(numbers[result], *end[1:]) for result, end in zip(results, ends, strict=True))
    return Plan(tuple(_described(node, weights) for node in numbers), operations, inputs, outputs)


def _tidied(results: list[Node], layers: Mapping[Node, str], fuses: bool) -> list[Node]:
    """Each operation has its layer's name, equal operands are one, and activations are fused."""

    def name(old: Node, new: Mapping[Node, Node]) -> Node:
        return replace(with_operands(old, new), name=layers.get(old, ""))

    def fuse(old: Node, new: Mapping[Node, Node]) -> Node | None:
        is_activation = isinstance(old.op, Call) and old.op.name == "MUL" and old.inputs[1].op == real(1).op
        if not is_activation or merged.only_user(old.inputs[0]) is not old:
            return None
        source = new[old.inputs[0]]
        if not isinstance(source.op, Call) or source.op.name not in FUSING:
            return None
        # The activation is the last parameter, unless the optional ones follow it, which start with a bool.
        place = next((i for i, x in enumerate(source.inputs) if x.dtype.kind == "b"), len(source.inputs)) - 1
        if source.inputs[place].op != Numbers((0,), old.inputs[2].dtype, ()):
            return None
        return replace(source, inputs=(*source.inputs[:place], new[old.inputs[2]], *source.inputs[place + 1 :]))

    merged = substitute(Graph((), {str(place): node for place, node in enumerate(results)}), name)
    return list((substitute(merged, fuse) if fuses else merged).outputs.values())


def _described(node: Node, weights: _Weights) -> Operand:
    plain = Operand((TENSOR_TYPES if node.shape else SCALAR_TYPES)[node.dtype], node.shape)
    if isinstance(node.op, Stored):
        return plain._replace(offset=weights.offset(node.op))
    return plain._replace(values=node.op.values) if isinstance(node.op, Numbers) else plain
