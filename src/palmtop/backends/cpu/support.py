"""Which nodes have a kernel here, which are decomposed into ones that do, and why the rest cannot run."""

import numpy as np

from palmtop.backends.cpu.kernels.pointwise import ON_FLOAT32
from palmtop.graph import FLOAT32, Node, ops
from palmtop.graph.ops.movement import with_axis

_FLOAT64 = np.dtype(np.float64)
DEEPEST_INT8 = 2**31 // 127**2
"""A longer int8 dot product could overflow its 32-bit sum."""


def refusal(node: Node) -> str | None:
    if node.dtype.kind not in "biu" and node.dtype not in (FLOAT32, _FLOAT64):
        return f"{node.dtype} tensors are not supported"
    if (node.op in ON_FLOAT32 or isinstance(node.op, ops.Gelu)) and node.dtype != FLOAT32:
        return f"it takes float32, not {node.dtype}"
    if isinstance(node.op, ops.Linear) and node.op.precision == "int8" and _is_deep(node):
        return f"int8 sums at most {DEEPEST_INT8} products; use fp32"
    return None


def decompose_if_needed(node: Node) -> Node | None:
    """A rewrite rule. The fused kernels take float32 rows of a fixed width; general ones do the rest."""
    match node.op:
        case ops.Softmax() | ops.Conv() | ops.Pool():
            fits = False
        case ops.LayerNorm() | ops.Linear() | ops.Attention():
            widths = (x.shape[-1] for x in node.inputs[:3])
            fits = node.inputs[0].dtype == FLOAT32 and all(isinstance(width, int) and width for width in widths)
        case ops.MatMul() if node.dtype != FLOAT32:
            return _multiply_and_sum(node)
        case _:
            fits = True
    return None if fits else node.op.decompose(*node.inputs)


def _is_deep(linear: Node) -> bool:
    depth = linear.inputs[1].shape[1]
    return isinstance(depth, int) and depth > DEEPEST_INT8


def _multiply_and_sum(node: Node) -> Node:
    left, right = node.inputs
    left = ops.Reshape((*left.shape, 1))(left)
    right = ops.Reshape(with_axis(right.shape, right.rank - 2, 1, right.shape[-2]))(right)
    return ops.Reshape(node.shape)(ops.Reduce(ops.add, (node.rank - 1,))(ops.mul(left, right)))
