"""What the CPU's generator takes: its kernel table, and the limits of its kernels."""

from functools import partial

import numpy as np

from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE, ON_FLOAT32
from palmtop.backends.cpu.lang import FLOAT16
from palmtop.backends.cpu.lowering import LOWERINGS
from palmtop.backends.cpu.lowering.layers import format_of
from palmtop.backends.lowering.nodes import decompose_if_needed
from palmtop.graph import FLOAT32, Node, dims, ops
from palmtop.passes.legalize import KernelTable, OpKey, check_each

_FLOATS = (FLOAT16, FLOAT32, np.dtype(np.float64))
MAX_INT8_DEPTH = 2**31 // 127**2
"""A longer int8 dot product could overflow its 32-bit sum."""


def precisions(isa: Isa) -> list[str]:
    """Return the precisions whose dot product this instruction set has."""
    return [name for name, weight_format in FORMATS.items() if weight_format.dot in isa.dots]


def kernel_table(isa: Isa) -> KernelTable:
    """All pointwise ops share one lowering, so the table lists the ones that it can generate code for."""
    pointwise: list[OpKey] = [*ON_ANY_TYPE, *ON_FLOAT32, ops.Formula, ops.Literal, ops.Cast, ops.Gelu]
    return KernelTable(
        kernels={*LOWERINGS, *pointwise},
        check=check_each(partial(why_unsupported, isa)),
        rules=(_decompose_general_softmax, decompose_if_needed),
    )


def why_unsupported(isa: Isa, node: Node) -> str | None:
    """Return the reason that the node's kernel cannot take it, or None if it can."""
    if node.dtype.kind not in "biu" and node.dtype not in _FLOATS:
        return f"{node.dtype} tensors are not supported"
    if any(x.dtype == FLOAT16 for x in (node, *node.inputs)):
        if isinstance(node.op, ops.Cast):
            return None if isa.converts_float16 else f"{isa.name} instructions cannot convert float16"
        if node.op.cost(node) != 0 and not isinstance(node.op, ops.Where):
            return "float16 is only stored and converted; compute in float32"
    if (node.op in ON_FLOAT32 or isinstance(node.op, ops.Gelu)) and node.dtype != FLOAT32:
        return f"it takes float32, not {node.dtype}"
    if isinstance(node.op, ops.WeightedLayer) and format_of(node).rotated:
        depth = node.inputs[1].size // node.inputs[1].shape[0]
        if dims.fixed(depth) > MAX_INT8_DEPTH:
            return f"{node.op.precision} sums at most {MAX_INT8_DEPTH} products; use fp32"
    return None


def _decompose_general_softmax(node: Node) -> Node | None:
    """The softmax kernel takes only float32, along the last axis."""
    if not isinstance(node.op, ops.Softmax | ops.LogSoftmax):
        return None
    has_kernel = node.op.axis == node.rank - 1 and node.dtype == FLOAT32
    return None if has_kernel else node.op.decompose(*node.inputs)
