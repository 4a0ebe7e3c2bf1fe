"""Keeps track of where each node's value lies while the dispatches are listed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from palmtop.backends.lowering.buffers import Buffer, View, Weights
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.shaders.arithmetic.types import widened
from palmtop.backends.shaders.kernels.base import Kernel
from palmtop.backends.shaders.kernels.general import Map
from palmtop.backends.shaders.lang import U32
from palmtop.backends.shaders.plan import FAULT_WORDS
from palmtop.backends.shaders.target import Target
from palmtop.errors import UnsupportedError
from palmtop.graph import Array, Dim, DType, Graph, Node, Shape, dims, ops


@dataclass(frozen=True)
class Step:
    node: Node  # that it computes, or prepares an operand for
    kernel: Kernel
    operands: tuple[View, ...]
    only_if: tuple[Dim, ...] = (1,)  # it runs at those sizes that make one of these positive
    overwritable: tuple[View, ...] = ()  # none: a buffer that a shader only reads can use the GPU's read-only caches


class Builder:
    node: Node  # the one being lowered

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.steps: list[Step] = []
        self.weights = Weights()
        self.lookups: list[tuple[str, str]] = []  # the indices and the table of each Gather
        self.fault = View(Buffer("output", 4 * FAULT_WORDS), Layout.dense(U32, (FAULT_WORDS,)))
        self.views = {x: _whole(Buffer("input", _bytes(x)), x) for x in graph.inputs}
        self.outputs = [(x, _whole(Buffer("output", _bytes(x)), x)) for x in graph.outputs.values()]
        self.quantised: dict[Node, tuple[View, View]] = {}  # the rows and weights of layers that a LayerNorm has served
        self.typical = typical_sizes(graph)

    def run(self, kernel: Kernel, *operands: View, only_if: Sequence[Dim] = (1,)) -> View:
        possible = tuple(size for size in dict.fromkeys(only_if) if dims.bounds(size)[1] > 0)
        if possible and 0 not in operands[0].layout.shape:
            self.steps.append(Step(self.node, kernel, operands, possible))
        return operands[0]

    def view(self, node: Node) -> View:
        if node not in self.views:  # a constant, stored as it is only once something reads it as it is
            self.views[node] = self.constant(node.dtype, node.shape, node.load)
        return self.views[node]

    def constant(self, dtype: DType, shape: Shape, make: Callable[[], Array]) -> View:
        size = dims.fixed(dims.product(shape)) * dtype.itemsize
        if size > self.target.largest_binding:
            raise UnsupportedError(
                f"{self.node.op.kind} at {self.node.name!r} reads a constant of {size >> 20} MiB, and a shader takes "
                f"{self.target.largest_binding >> 20} MiB. Use the cpu backend."
            )
        return View(self.weights.add(size, lambda: [make()]), Layout.dense(dtype, shape))

    def result(self, node: Node) -> View:
        """Where a node's dense result goes: straight into an output's buffer, if it is one and needs no packing."""
        outputs = (view for output, view in self.outputs if output is node and node.dtype.itemsize >= 4)
        return next(outputs, None) or temporary(node.dtype, node.shape)

    def broadcast(self, node: Node, shape: Shape) -> View:
        x = self.view(node)
        return x.seen_as(x.layout.broadcast(shape))

    def reshaped(self, x: View, shape: Shape) -> View:
        if layout := x.layout.reshape(shape):
            return x.seen_as(layout)
        copy = self.copy(x, temporary(x.layout.dtype, x.layout.shape))
        return copy.seen_as(Layout.dense(copy.layout.dtype, shape))

    def copy(self, x: View, target: View) -> View:
        self.run(Map(ops.Formula()), *collapsed(target, x))
        return target


def temporary(dtype: DType, shape: Shape) -> View:
    layout = Layout.dense(widened(dtype), shape)
    return View(Buffer("arena", dims.product(shape) * layout.dtype.itemsize), layout)


def collapsed(*views: View) -> Sequence[View]:
    """Views of one shape, in as few axes as all of them allow."""
    return [view.seen_as(layout) for view, layout in zip(views, collapse([x.layout for x in views]), strict=True)]


def typical_sizes(graph: Graph) -> dict[str, int]:
    """One sentence or one photograph. They only guide the choice of tiles: any size gives the right result."""
    return {
        symbol.name: max(
            symbol.min, min(1 if axis == 0 and x.rank > 1 else 224 if x.rank == 4 else 128, symbol.max or 224)
        )
        for x in graph.inputs
        for axis, dim in enumerate(x.shape)
        if (symbol := dims.as_symbol(dim))
    }


def _bytes(node: Node) -> Dim:
    return node.size * node.dtype.itemsize


def _whole(buffer: Buffer, node: Node) -> View:
    return View(buffer, Layout.dense(node.dtype, node.shape))
