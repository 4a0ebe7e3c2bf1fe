"""Which nodes have a kernel here, which are decomposed into ones that do, and why the rest cannot run."""

import numpy as np

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.pointwise import ON_FLOAT32
from palmtop.backends.cpu.lang import FLOAT16, UINT8
from palmtop.backends.cpu.lowering.layers import format_of, matrix_shape
from palmtop.graph import FLOAT32, Graph, Node, dims, ops, rewrite
from palmtop.graph.ops.movement import with_axis

_FLOATS = (FLOAT16, FLOAT32, np.dtype(np.float64))
WIDEST_HEAD = 512
"""Attention is unrolled over a head. For a wider one, plain products are as fast and far quicker to compile."""
DEEPEST_INT8 = 2**31 // 127**2
"""A longer int8 dot product could overflow its 32-bit sum."""


def precisions(isa: Isa) -> list[str]:
    return [name for name, form in FORMATS.items() if form.dot in isa.dots]


def refusals(isa: Isa, graph: Graph) -> dict[Node, str]:
    return {node: reason for node in rewrite(graph, decompose_if_needed).nodes if (reason := refusal(isa, node))}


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
    if isinstance(node.op, ops.Layer) and format_of(node).rotated and matrix_shape(node)[2] > DEEPEST_INT8:
        return f"{node.op.precision} sums at most {DEEPEST_INT8} products; use fp32"
    return None


def decompose_if_needed(node: Node) -> Node | None:
    """A rewrite rule. The fused kernels take float32 or quantised rows of a fixed width; general ones do the rest."""
    match node.op:
        case ops.Softmax():
            fits = False
        case ops.Layer():
            x, weight, bias = node.inputs[:3]
            fits = x.dtype in (FLOAT32, UINT8) and weight.is_constant and bias.is_constant and weight.size != 0
        case ops.LayerNorm() | ops.Attention():
            widths = (x.shape[-1] for x in node.inputs[:3])
            fits = node.dtype == FLOAT32 and all(isinstance(width, int) and width for width in widths)
            fits &= isinstance(node.op, ops.LayerNorm) or dims.at_most(node.inputs[0].shape[-1], WIDEST_HEAD)
        case ops.Pool(combine):
            fits = node.dtype == FLOAT32 or (combine is ops.maximum and node.dtype == UINT8)
        case ops.MatMul() if node.dtype != FLOAT32:
            return _multiply_and_sum(node)
        case _:
            fits = True
    return None if fits else node.op.decompose(*node.inputs)


def _multiply_and_sum(node: Node) -> Node:
    left, right = node.inputs
    left = ops.Reshape((*left.shape, 1))(left)
    right = ops.Reshape(with_axis(right.shape, right.rank - 2, 1, right.shape[-2]))(right)
    return ops.Reshape(node.shape)(ops.Reduce(ops.add, (node.rank - 1,))(ops.mul(left, right)))
