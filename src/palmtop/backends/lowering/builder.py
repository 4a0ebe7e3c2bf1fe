"""Walks a graph, calls a backend's lowering for each node, and keeps track of where each tensor lies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias

from palmtop.backends.lookups import lookup_names
from palmtop.backends.lowering.buffers import Buffer, Storage, View
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.plan import Plan, StepT
from palmtop.backends.lowering.weights import WeightStore
from palmtop.graph import Array, Constant, Dim, DType, Graph, Input, Node, Op, Shape, dims, ops

Lowering: TypeAlias = Callable[[Any, Node, Any], View]
"""Takes a backend's builder, a node and its op. Adds the steps that compute the node, and returns where it lies."""


class Group(NamedTuple):
    """Nodes that are lowered as one when the walk reaches the last of them. Nothing else may read the others."""

    nodes: Sequence[Node]
    lower: Callable[[Any, Sequence[Node]], View]  # takes the builder and the nodes, and returns the last one's view


class QuantisedInput(NamedTuple):
    """A layer's input rows in int8, and its weights packed to match them."""

    rows: View
    weights: View


class ConcatViews(NamedTuple):
    whole: View
    parts: list[View]  # the slice that each operand fills


@dataclass
class _Scope(Generic[StepT]):
    """What the builder knows about the one graph that it is walking."""

    graph: Graph
    views: dict[Node, View]  # where each node that has been lowered lies
    destinations: dict[Node, View]  # where the graph's outputs must end up
    concats: dict[Node, ConcatViews] = field(default_factory=dict)
    steps: list[StepT] = field(default_factory=list)


class PlanBuilder(ABC, Generic[StepT]):
    """Builds one plan. A backend subclasses it to add steps of its own kind, and to say how a tensor is copied.

    `lowerings` has a function for each op that the backend runs. An entry for a base class serves its subclasses.
    """

    node: Node  # the node being lowered

    def __init__(self, graph: Graph, lowerings: Mapping[type[Op], Lowering]) -> None:
        self._lowerings = lowerings
        self._scope = _Scope[StepT](graph, {}, {})
        self._lookups: list[tuple[str, str]] = []
        self.weights = WeightStore()
        # A LayerNorm can quantise its rows for a layer as a second result. It leaves them here, under that layer.
        self.quantised_inputs: dict[Node, QuantisedInput] = {}

    @abstractmethod
    def copy_to(self, source: View, target: View) -> None:
        """Add the steps that copy `source` into `target`. They have one shape, and any strides."""

    @abstractmethod
    def temporary(self, dtype: DType, shape: Shape) -> View:
        """Return a new dense tensor in the arena."""

    # The walk

    @property
    def graph(self) -> Graph:
        """The graph being walked, which inside `lower_graph` is that call's."""
        return self._scope.graph

    def build_plan(self, groups: Iterable[Group] = ()) -> Plan[StepT]:
        """Lower the whole model, with a buffer of the caller's for each input and each output."""
        graph = self.graph
        inputs = _callers_views(Storage.INPUT, graph.inputs)
        outputs = _callers_views(Storage.OUTPUT, graph.outputs.values())
        steps = self.lower_graph(graph, inputs, outputs, groups)
        return Plan(graph, steps, inputs, outputs, self.weights, self._lookups)

    def lower_graph(
        self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View], groups: Iterable[Group] = ()
    ) -> list[StepT]:
        """Return the steps that compute `graph` from the views `inputs` into the views `outputs`.

        A lowering may call this for a body of its own. The body's weights join the plan's, but its steps do not:
        the caller puts them inside a step that runs them.
        """
        outer = self._scope
        bound_outputs = list(zip(graph.outputs.values(), outputs, strict=True))
        # A node that is several outputs is computed into the first, and copied to the others.
        scope = self._scope = _Scope[StepT](
            graph, views=dict(zip(graph.inputs, inputs, strict=True)), destinations=dict(reversed(bound_outputs))
        )
        group_of = {node: group for group in groups for node in group.nodes}
        for node in graph.nodes:
            self.node = node
            if group := group_of.get(node):
                if node is group.nodes[-1]:
                    scope.views[node] = group.lower(self, group.nodes)
            elif not isinstance(node.op, Input | Constant):
                scope.views[node] = self._lowering_of(node.op)(self, node, node.op)
        for node, output in bound_outputs:
            self.node = node
            self.place(node, output)
        self._scope = outer
        return scope.steps

    def _lowering_of(self, op: Op) -> Lowering:
        """The lowering for the op's class or its nearest base class. An `OpKey`, in contrast, matches no subclass."""
        return next(self._lowerings[kind] for kind in type(op).__mro__ if kind in self._lowerings)

    def add_step(self, step: StepT) -> None:
        self._scope.steps.append(step)

    def add_lookup(self, gather: Node) -> int:
        """Record what a Gather reads, and return the index under which its kernel reports a bad index."""
        self._lookups.append(lookup_names(gather))
        return len(self._lookups) - 1

    # Operands

    def view(self, node: Node) -> View:
        """Return where a node lies. A constant is stored on first use, since most are only read packed."""
        views = self._scope.views
        if node not in views:
            views[node] = self.constant(node.dtype, node.shape, node.load, node)
        return views[node]

    def constant(self, dtype: DType, shape: Shape, make: Callable[[], Array], source: Node | None = None) -> View:
        """Add a dense tensor to the weights. `make` is called only when they are written out."""
        size = dims.fixed(dims.product(shape)) * dtype.itemsize
        return View(self.weights.add(size, lambda: [make()], source), Layout.dense(dtype, shape))

    def broadcast(self, node: Node, shape: Shape) -> View:
        return self.view(node).broadcast(shape)

    def reshaped(self, x: View, shape: Shape) -> View:
        """Return `x` in another shape. It is copied only if strides cannot express that."""
        if layout := x.layout.reshape(shape):
            return x.with_layout(layout)
        copy = self.dense_copy(x)
        return copy.with_layout(Layout.dense(copy.layout.dtype, shape))

    def dense_copy(self, x: View) -> View:
        copy = self.temporary(x.layout.dtype, x.layout.shape)
        self.copy_to(x, copy)
        return copy

    # Results

    def result(self, node: Node) -> View:
        """Return where a node's result should be written: its destination if it is an output, or else a temporary."""
        return self._scope.destinations.get(node) or self.temporary(node.dtype, node.shape)

    def place(self, node: Node, destination: View) -> None:
        """Make sure that a node's value lies in `destination`, by a copy unless it was computed there."""
        if self.view(node) != destination:
            self.copy_to(self.view(node), destination)

    def concat_views(self, concat: Node) -> ConcatViews:
        """Return a Concat's result and its parts. They exist from the first call, so operands can be written there."""
        assert isinstance(concat.op, ops.Concat)
        concats = self._scope.concats
        if concat not in concats:
            whole = self.result(concat)
            parts = []
            start: Dim = 0
            for operand in concat.inputs:
                length = operand.shape[concat.op.axis]
                parts.append(whole.sliced(concat.op.axis, start, length))
                start += length
            concats[concat] = ConcatViews(whole, parts)
        return concats[concat]

    def concat_part(self, node: Node, axis: int | None = None) -> View | None:
        """Return the node's part of a Concat that reads it, along `axis` if one is given, or None if there is none.

        A kernel that can write with strides should write its result there, which saves the Concat a copy.
        """
        if node in self.graph.output_nodes:
            return None
        for user in self.graph.users[node]:
            if isinstance(user.op, ops.Concat) and axis in (None, user.op.axis):
                return self.concat_views(user).parts[user.inputs.index(node)]
        return None


def _callers_views(storage: Storage, nodes: Iterable[Node]) -> list[View]:
    return [
        View(Buffer(storage, node.size * node.dtype.itemsize, position), Layout.dense(node.dtype, node.shape))
        for position, node in enumerate(nodes)
    ]
