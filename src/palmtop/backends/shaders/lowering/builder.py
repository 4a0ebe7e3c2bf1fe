"""What the GPU adds to the shared plan builder: its dispatches, its copies, and the limits of a shader's buffers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from palmtop.backends.lowering.buffers import Buffer, Storage, View, collapse_views
from palmtop.backends.lowering.builder import Lowering, PlanBuilder
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.plan import Step
from palmtop.backends.shaders.arithmetic.types import widened
from palmtop.backends.shaders.kernels.base import Kernel
from palmtop.backends.shaders.kernels.general import Map, Pack
from palmtop.backends.shaders.lang import U32
from palmtop.backends.shaders.plan import FAULT_WORDS
from palmtop.backends.shaders.target import Target
from palmtop.errors import UnsupportedError
from palmtop.graph import Array, Dim, DType, Graph, Node, Op, Shape, dims, ops

FAULT = View(Buffer(Storage.OUTPUT, 4 * FAULT_WORDS), Layout.dense(U32, (FAULT_WORDS,)))
"""Where a kernel records an error, for the host to read after the run."""


@dataclass(frozen=True, kw_only=True)
class ShaderStep(Step):
    """One dispatch. None overwrites an operand, since a buffer that is only read can use the GPU's read-only caches."""

    kernel: Kernel
    only_if: tuple[Dim, ...]  # it runs at those input sizes that make one of these positive


class ShaderBuilder(PlanBuilder[ShaderStep]):
    """Two threads cannot write parts of one word, so between kernels a type of under four bytes is widened to four."""

    def __init__(self, graph: Graph, lowerings: Mapping[type[Op], Lowering], target: Target) -> None:
        super().__init__(graph, lowerings)
        self.target = target
        self.typical_sizes = typical_sizes(graph)

    def run(self, kernel: Kernel, *operands: View, result_count: int = 1, only_if: Sequence[Dim] = (1,)) -> View:
        """Add a dispatch for the current node, unless it could never have work to do. Return its first result."""
        conditions = possible_conditions(only_if)
        if conditions and 0 not in operands[0].layout.shape:
            step = ShaderStep(
                node=self.node, kernel=kernel, operands=operands, result_count=result_count, only_if=conditions
            )
            self.add_step(step)
        return operands[0]

    def copy_to(self, source: View, target: View) -> None:
        if source.buffer is target.buffer:  # a dispatch may not bind one buffer both to read and to write
            source = self.dense_copy(source)
        dtype = target.layout.dtype
        self.run(Pack(dtype) if dtype.itemsize < 4 else Map(ops.Formula()), *collapse_views(target, source))

    def temporary(self, dtype: DType, shape: Shape) -> View:
        layout = Layout.dense(widened(dtype), shape)
        return View(Buffer(Storage.ARENA, dims.product(shape) * layout.dtype.itemsize), layout)

    def result(self, node: Node) -> View:
        """An output of a narrow type is computed into a widened temporary, and packed when it is copied out."""
        return self.temporary(node.dtype, node.shape) if node.dtype.itemsize < 4 else super().result(node)

    def constant(self, dtype: DType, shape: Shape, make: Callable[[], Array], source: Node | None = None) -> View:
        size = dims.fixed(dims.product(shape)) * dtype.itemsize
        if size > self.target.max_binding_bytes:
            raise UnsupportedError(
                f"{self.node.op.kind} at {self.node.name!r} reads a constant of {size >> 20} MiB, and a shader takes "
                f"{self.target.max_binding_bytes >> 20} MiB. Use the cpu backend."
            )
        return super().constant(dtype, shape, make, source)


def possible_conditions(conditions: Iterable[Dim]) -> tuple[Dim, ...]:
    """Return those of a step's `only_if` that can be positive at some input size."""
    return tuple(size for size in dict.fromkeys(conditions) if dims.bounds(size)[1] > 0)


def typical_sizes(graph: Graph) -> dict[str, int]:
    """Return the sizes of one sentence or one photograph. They only guide the choice of tiles, never a result."""
    sizes = {}
    for x in graph.inputs:
        for axis, dim in enumerate(x.shape):
            if symbol := dims.as_symbol(dim):
                is_batch = axis == 0 and x.rank > 1
                usual = 1 if is_batch else 224 if x.rank == 4 else 128
                sizes[symbol.name] = max(symbol.min, min(usual, symbol.max or usual))
    return sizes
