"""Questions about a node that the CPU's and the GPU's lowerings both ask."""

from typing import NamedTuple

import numpy as np

from palmtop.graph import FLOAT32, Node, dims, ops
from palmtop.graph.dims import fixed
from palmtop.passes.legalize.scalars import multiply_and_sum

MAX_HEAD_SIZE = 512
"""Attention is unrolled over a head. For a wider one, plain products are as fast and far quicker to compile."""
MAX_EXACT_TAPS = 2**24 // (255 * 128)
"""Depthwise kernels sum in float32, which holds a quantised layer's sums exactly up to this kernel size."""


class MatrixShape(NamedTuple):
    """A linear or convolution layer, seen as a matrix product."""

    groups: int
    columns: int  # the output channels of all groups together
    width: int  # the number of products that are summed for one result


def matrix_shape(layer: Node) -> MatrixShape:
    weight = layer.inputs[1]
    groups = layer.op.groups if isinstance(layer.op, ops.Conv) else 1
    return MatrixShape(groups, fixed(weight.shape[0]), fixed(weight.size // weight.shape[0]))


def is_depthwise(node: Node) -> bool:
    """Whether this is a convolution with a group for each channel, which the depthwise kernels compute exactly."""
    if not isinstance(node.op, ops.Conv):
        return False
    exact = node.inputs[0].dtype == FLOAT32 or node.op.window.kernel_size <= MAX_EXACT_TAPS
    return exact and node.op.groups == node.inputs[0].shape[3] == node.shape[3]


def as_formula(node: Node) -> ops.Formula:
    """Return a pointwise node's op as a formula, of one term if it was not fused with others."""
    assert isinstance(node.op, ops.Pointwise)
    if isinstance(node.op, ops.Formula):
        return node.op
    return ops.Formula((ops.Term(node.op, tuple(range(len(node.inputs))), node.dtype),))


def decompose_if_needed(node: Node) -> Node | None:
    """A rewrite rule that decomposes a fused op unless its kernel takes it: in float32 or uint8, at a fixed width."""
    match node.op:
        case ops.WeightedLayer():
            x, weight, bias = node.inputs[:3]
            fits = x.dtype in (FLOAT32, np.uint8) and weight.is_constant and bias.is_constant and weight.size != 0
        case ops.LayerNorm() | ops.Attention():
            widths = (x.shape[-1] for x in node.inputs[:3])
            fits = node.dtype == FLOAT32 and all(isinstance(width, int) and width for width in widths)
            fits &= isinstance(node.op, ops.LayerNorm) or dims.at_most(node.inputs[0].shape[-1], MAX_HEAD_SIZE)
        case ops.Pool(combine):
            fits = node.dtype == FLOAT32 or (combine is ops.maximum and node.dtype == np.uint8)
        case ops.MatMul() if node.dtype != FLOAT32:
            return multiply_and_sum(node)
        case _:  # `legalize` decomposes the ops that have no kernel at all
            fits = True
    return None if fits else node.op.decompose(*node.inputs)
