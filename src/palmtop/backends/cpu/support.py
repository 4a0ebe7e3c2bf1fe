"""Which nodes have a kernel here, which are decomposed into ones that do, and why the rest cannot run."""

import numpy as np

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.pointwise import ON_FLOAT32
from palmtop.backends.cpu.lang import FLOAT16
from palmtop.backends.cpu.lowering.layers import format_of
from palmtop.backends.lowering.nodes import decompose_if_needed, matrix_shape
from palmtop.graph import FLOAT32, Graph, Node, ops, rewrite

_FLOATS = (FLOAT16, FLOAT32, np.dtype(np.float64))
DEEPEST_INT8 = 2**31 // 127**2
"""A longer int8 dot product could overflow its 32-bit sum."""


def precisions(isa: Isa) -> list[str]:
    return [name for name, form in FORMATS.items() if form.dot in isa.dots]


def decompose_without_kernel(node: Node) -> Node | None:
    is_along_rows = node.op in (ops.Softmax(node.rank - 1), ops.LogSoftmax(node.rank - 1)) and node.dtype == FLOAT32
    return None if is_along_rows else decompose_if_needed(node)


def refusals(isa: Isa, graph: Graph) -> dict[Node, str]:
    return {node: reason for node in rewrite(graph, decompose_without_kernel).nodes if (reason := refusal(isa, node))}


def refusal(isa: Isa, node: Node) -> str | None:
    if node.dtype.kind not in "biu" and node.dtype not in _FLOATS:
        return f"{node.dtype} tensors are not supported"
    if any(x.dtype == FLOAT16 for x in (node, *node.inputs)):
        if isinstance(node.op, ops.Cast):
            return None if isa.converts_float16 else f"{isa.name} instructions cannot convert float16"
        if node.op.cost(node) != 0 and not isinstance(node.op, ops.Where):
            return "float16 is only stored and converted; compute in float32"
    if (node.op in ON_FLOAT32 or isinstance(node.op, ops.Gelu)) and node.dtype != FLOAT32:
        return f"it takes float32, not {node.dtype}"
    if isinstance(node.op, ops.WeightedLayer) and format_of(node).rotated and matrix_shape(node)[2] > DEEPEST_INT8:
        return f"{node.op.precision} sums at most {DEEPEST_INT8} products; use fp32"
    return None
