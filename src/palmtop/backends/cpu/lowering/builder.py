"""What the CPU adds to the shared plan builder: its steps, its copies, and rows that are dense for its vectors."""

from collections.abc import Callable, Mapping, Sequence

from palmtop.backends.cpu.kernels.base import Kernel
from palmtop.backends.cpu.kernels.strided import Map
from palmtop.backends.cpu.kernels.transpose import Transpose
from palmtop.backends.cpu.plan import CpuStep
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.buffers import Buffer, Storage, View
from palmtop.backends.lowering.builder import Lowering, PlanBuilder
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.lowering.panels import Panels
from palmtop.graph import FLOAT32, Array, DType, Graph, Node, Op, Shape, ops

UNUSED = View(Buffer(Storage.WEIGHTS), Layout(FLOAT32, (), ()))
"""Takes the place of an optional operand that a kernel is not given."""


class CpuBuilder(PlanBuilder[CpuStep]):
    def __init__(self, graph: Graph, lowerings: Mapping[type[Op], Lowering], planner: Planner) -> None:
        super().__init__(graph, lowerings)
        self.planner = planner
        self.isa = planner.isa

    def run(self, kernel: Kernel, *operands: View, result_count: int = 1, overwritable: Sequence[View] = ()) -> View:
        """Add a step for the current node, and return its first result. `Step` explains the arguments."""
        step = CpuStep(
            node=self.node, kernel=kernel, operands=operands, result_count=result_count, overwritable=(*overwritable,)
        )
        self.add_step(step)
        return operands[0]

    def copy_to(self, source: View, target: View) -> None:
        to, from_ = collapse([target.layout, source.layout])
        axis = _dense_inner_axis(from_)
        if axis is None or not to.has_dense_rows:
            self.run(Map((to, from_), ops.Formula()), target, source)
        else:
            *leading, last = range(len(from_.shape))
            order = [*(other for other in leading if other != axis), axis, last]
            self.run(Transpose(to.select(order), from_.select(order)), target, source)

    def temporary(self, dtype: DType, shape: Shape) -> View:
        return allocate(Layout.dense(dtype, shape))

    def broadcast(self, node: Node, shape: Shape) -> View:
        """A transposed operand is copied first, which is faster than gathering its elements lane by lane."""
        x = self.view(node)
        if x.layout.shape and _dense_inner_axis(x.layout) is not None:
            x = self.dense_copy(x)
        return x.broadcast(shape)

    def with_dense_rows(self, x: View) -> View:
        """Return `x`, or a copy if the elements along its last axis are not next to each other."""
        return x if x.layout.has_dense_rows else self.dense_copy(x)

    def add_panels(self, panels: Panels, make: Callable[[], Sequence[Array]]) -> View:
        """Add the current layer's packed weights, under its weight node, which is the same in every variant's plan."""
        return View(self.weights.add(panels.size, make, self.node.inputs[1], panels), UNUSED.layout)


def allocate(layout: Layout) -> View:
    """Return a new arena tensor with a layout made by `Layout.dense` or `Layout.spaced`."""
    elements = layout.shape[0] * layout.strides[0] if layout.shape else 1
    # A quantised row keeps its scale in the gap before the next row. A lone row has no stride to count that gap.
    spare_bytes = 4 if len(layout.shape) == 1 else 0
    return View(Buffer(Storage.ARENA, elements * layout.dtype.itemsize + spare_bytes), layout)


def _dense_inner_axis(layout: Layout) -> int | None:
    """Return the axis with a stride of one, if it is not the last and the `Transpose` kernel could make it so."""
    if layout.has_dense_rows or layout.strides[-1] == 0 or layout.dtype != FLOAT32:
        return None
    axes = enumerate(zip(layout.shape, layout.strides, strict=True))
    return next((axis for axis, (dim, stride) in axes if stride == 1 and dim != 1), None)
