"""What Core ML takes: its kernel table, and the rewrites that fit a graph to it."""

from functools import partial

import numpy as np

from palmtop.backends.coreml.emit import EMITTERS
from palmtop.graph import BOOL, FLOAT32, Dim, Graph, Node, dims, ops, rewrite
from palmtop.graph.node import broadcast_shapes
from palmtop.passes.legalize import KernelTable, check_each
from palmtop.passes.legalize.conventional import conventional
from palmtop.passes.legalize.low_precision import decompose_attention
from palmtop.passes.legalize.ranks import MAX_RANK, merge_axes
from palmtop.passes.legalize.scalars import emulate_rint_and_bools
from palmtop.passes.simplify import join_repeated_movement

_EXACT_IN_INT32 = (ops.maximum, ops.minimum, ops.equal, ops.less, ops.less_equal)
"""On narrower integers, these give the same result in int32. Arithmetic does not, since it should wrap sooner."""


def kernel_table(precision: str) -> KernelTable:
    attention = partial(decompose_attention, in_fp16=precision != "fp32")
    replacements = (attention, _decompose_with_varying_weights, emulate_rint_and_bools, _gather_bools_as_floats)

    def replace_early(graph: Graph) -> Graph:
        """The rules run before `conventional` too, since that leaves no convolution that could be decomposed."""
        return rewrite(graph, *replacements)

    return KernelTable(
        EMITTERS,
        check=check_each(_why_unsupported),
        passes=(replace_early, conventional),
        rules=(*replacements, _broadcast_where, merge_axes, join_repeated_movement),
        folds_constants=True,
    )


def _why_unsupported(node: Node) -> str | None:
    """Core ML's only integer type is int32, which holds the values of the others."""
    if node.rank > MAX_RANK:
        return f"Core ML takes at most {MAX_RANK} axes"
    if 0 in node.shape:
        return "Core ML has no empty tensors"
    if node.dtype in (np.float64, np.uint32, np.uint64):
        return f"Core ML has no {node.dtype}"
    if node.is_constant and node.dtype == np.int64 and (node.load() != node.load().astype(np.int32)).any():
        return "its values do not fit Core ML's 32-bit integers"
    if any(map(_size_may_overflow, (*node.shape, *node.op.attribute_dims))):
        return "its size is worked out in numbers that do not fit Core ML's 32-bit integers"
    if node.dtype.kind not in "iu":
        return None
    if node.op.kind.startswith("bit_"):
        return "Core ML has no bitwise ops on integers"
    if node.op.kind in ("Linear", "Conv"):
        return "Core ML has no integer layers. Use the float model with --precision int8"
    is_arithmetic = isinstance(node.op, ops.Elementwise | ops.Cast | ops.Reduce | ops.CumSum | ops.MatMul)
    if node.dtype.itemsize < 4 and is_arithmetic and node.op not in _EXACT_IN_INT32:
        return f"Core ML has no arithmetic in {node.dtype}"
    return None


def _size_may_overflow(dim: Dim) -> bool:
    """Whether a step on the way to `dim` has a factor so large that sizes in the thousands would overflow int32."""
    calls = [atom for atom in dims.atoms_in(dim) if isinstance(atom, dims.Call)]
    steps = [call.left for call in calls] + [call.right for call in calls if call.function != "scale"]
    terms = (term for x in steps for term in (x.terms if isinstance(x, dims.Expr) else [((), x)]))
    return any(abs(factor) >= (2**19 if atoms else 2**31) for atoms, factor in terms)


def _decompose_with_varying_weights(node: Node) -> Node | None:
    """MIL's norms and convolutions take only constant weights."""
    if isinstance(node.op, ops.LayerNorm | ops.Conv) and not all(x.is_constant for x in node.inputs[1:3]):
        return node.op.decompose(*node.inputs)
    return None


def _broadcast_where(node: Node) -> Node | None:
    """MIL takes the shape of a `select` from its two values alone, so one of them must have the condition's axes."""
    if node.op != ops.where or broadcast_shapes(*(x.shape for x in node.inputs[1:])) == node.shape:
        return None
    condition, chosen, other = node.inputs
    return ops.where(condition, ops.Broadcast(node.shape)(chosen), other)


def _gather_bools_as_floats(node: Node) -> Node | None:
    if isinstance(node.op, ops.Gather) and node.dtype == BOOL:
        table, indices = node.inputs
        return ops.Cast(BOOL)(node.op(ops.Cast(FLOAT32)(table), indices))
    return None
