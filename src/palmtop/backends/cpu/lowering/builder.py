"""Keeps track of where each node's value lies while a plan is being made."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from palmtop.backends.cpu.kernels.base import Kernel
from palmtop.backends.cpu.kernels.strided import Map
from palmtop.backends.cpu.kernels.transpose import Transpose
from palmtop.backends.cpu.plan import Plan, Step
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.buffers import Buffer, View
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Array, Graph, Node, Shape, ops
from palmtop.graph.dims import fixed

UNUSED = View(Buffer("weights"), Layout(FLOAT32, (), ()))


class PlanBuilder:
    node: Node  # the one being lowered

    def __init__(self, graph: Graph, planner: Planner, plan: Plan) -> None:
        self.graph, self.planner, self.isa, self.plan = graph, planner, planner.isa, plan
        self.views = {node: _whole(Buffer("input", place=i), node) for i, node in enumerate(graph.inputs)}
        self.outputs = [(x, _whole(Buffer("output", place=i), x)) for i, x in enumerate(graph.outputs.values())]
        self._output_of = dict(reversed(self.outputs))
        self.quantised: dict[Node, tuple[View, View]] = {}  # the rows and weights of layers that a LayerNorm has served
        self.put_off: set[Node] = set()  # formulas that their only reader computes
        self._parts: dict[Node, tuple[View, list[View]]] = {}

    def write_output_to(self, node: Node, view: View) -> None:
        """For a plan within a plan, whose one output is a part of something larger."""
        self.outputs, self._output_of = [(node, view)], {node: view}

    def run(self, kernel: Kernel, *operands: View, overwritable: Sequence[View] = ()) -> View:
        self.plan.steps.append(Step(self.node, kernel, operands, tuple(overwritable)))
        return operands[0]

    def view(self, node: Node) -> View:
        if node not in self.views:  # a constant, stored as it is only once something reads it as it is
            buffer = self.plan.weights.add(fixed(node.size) * node.dtype.itemsize, lambda: [node.load()], node)
            self.views[node] = _whole(buffer, node)
        return self.views[node]

    def weights(self, panels: Panels, make: Callable[[], Sequence[Array]]) -> View:
        """Known by the node's own constant, which is the same whatever the instruction set."""
        return View(self.plan.weights.add(panels.size, make, self.node.inputs[1], panels), UNUSED.layout)

    def result(self, node: Node) -> View:
        """Where a node's dense result goes: straight into the caller's array if it is an output."""
        return self._output_of.get(node) or temporary(Layout.dense(node.dtype, node.shape))

    def parts(self, concat: Node) -> tuple[View, list[View]]:
        """A Concat's result, and the part of it that each operand fills."""
        assert isinstance(concat.op, ops.Concat)
        if concat not in self._parts:
            whole, axis = self.result(concat), concat.op.axis
            lengths = [x.shape[axis] for x in concat.inputs]
            spans = zip(accumulate(lengths, initial=0), lengths, strict=False)
            self._parts[concat] = whole, [whole.sliced(axis, *span) for span in spans]
        return self._parts[concat]

    def broadcast(self, node: Node, shape: Shape) -> View:
        """Turned first if it is strided along the last axis, which is quicker than gathering it lane by lane."""
        x = self.view(node)
        if x.layout.shape and x.layout.strides[-1] != 0 and _turning_axis(x.layout) is not None:
            x = self.with_dense_rows(x)
        return x.seen_as(x.layout.broadcast(shape))

    def reshaped(self, x: View, shape: Shape) -> View:
        if layout := x.layout.reshape(shape):
            return x.seen_as(layout)
        return self.copy(x).seen_as(Layout.dense(x.layout.dtype, shape))

    def with_dense_rows(self, x: View) -> View:
        return x if x.layout.has_dense_rows else self.copy(x)

    def copy(self, x: View, target: View | None = None) -> View:
        target = target or temporary(Layout.dense(x.layout.dtype, x.layout.shape))
        result, source = collapse([target.layout, x.layout])
        axis = _turning_axis(source)
        if axis is None or not result.has_dense_rows:
            return self.run(Map((result, source), ops.Formula()), target, x)
        *leading, last = range(len(source.shape))
        order = [*(other for other in leading if other != axis), axis, last]
        return self.run(Transpose(result.select(order), source.select(order)), target, x)


def temporary(layout: Layout) -> View:
    """A new buffer for a layout made by `Layout.dense` or `Layout.spaced`."""
    elements = layout.shape[0] * layout.strides[0] if layout.shape else 1
    spare = 4 if len(layout.shape) == 1 else 0  # a lone rotated row has no stride to hold its scale
    return View(Buffer("arena", elements * layout.dtype.itemsize + spare), layout)


def _turning_axis(layout: Layout) -> int | None:
    """The dense axis, if it is not the last one."""
    dense = (
        axis for axis, (dim, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)) if stride == 1 != dim
    )
    return None if layout.has_dense_rows or layout.strides[-1] == 0 or layout.dtype != FLOAT32 else next(dense, None)


def _whole(buffer: Buffer, node: Node) -> View:
    return View(buffer, Layout.dense(node.dtype, node.shape))
