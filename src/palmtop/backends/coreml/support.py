"""The graph as ops that Core ML has, and the nodes for which there are none."""

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import BOOL, FLOAT32, Dim, Graph, Node, dims, ops, rewrite
from palmtop.graph.node import broadcast_shapes
from palmtop.passes.fold import folding_rules
from palmtop.passes.indexing import as_ramp
from palmtop.passes.legalize.conventional import conventional
from palmtop.passes.legalize.halves import spell_attention
from palmtop.passes.legalize.ranks import MAX_AXES, merge_axes
from palmtop.passes.legalize.scalars import spell_scalars
from palmtop.passes.simplify import join_repeated_movement

_EXACT_IN_INT32 = (ops.maximum, ops.minimum, ops.equal, ops.less, ops.less_equal)


def prepare(graph: Graph, precision: str) -> Graph:
    def spell_out(node: Node) -> Node | None:
        if isinstance(node.op, ops.Attention):
            return spell_attention(node, in_half=precision != "fp32")
        if isinstance(node.op, ops.LayerNorm | ops.Conv) and not all(x.is_constant for x in node.inputs[1:3]):
            return node.op.decompose(*node.inputs)
        return spell_scalars(node) or _gather_truths(node)

    # Once before, so that a convolution is still whole, and once after, for what was fused.
    graph = conventional(rewrite(graph, spell_out))
    return rewrite(graph, spell_out, _widen_choice, merge_axes, join_repeated_movement, *folding_rules())


def refusal(node: Node) -> str | None:
    """For a node of a prepared graph. Core ML's only integer is int32, which holds the others' values."""
    kind, size = node.dtype.kind, node.dtype.itemsize
    if node.rank > MAX_AXES:
        return f"Core ML takes at most {MAX_AXES} axes"
    if 0 in node.shape:
        return "Core ML has no empty tensors"
    if node.dtype in (np.float64, np.uint32, np.uint64):
        return f"Core ML has no {node.dtype}"
    if node.is_constant and node.dtype == np.int64 and (node.load() != node.load().astype(np.int32)).any():
        return "its values do not fit Core ML's 32-bit integers"
    if any(map(_overflows, (*node.shape, *node.op.attribute_dims))):
        return "its size is worked out in numbers that do not fit Core ML's 32-bit integers"
    if kind in "iu" and node.op.kind.startswith("bit_"):
        return "Core ML has no bitwise ops on integers"
    if kind in "iu" and node.op.kind in ("Linear", "Conv"):
        return "Core ML has no integer layers. Use the float model with --precision int8"
    computes = isinstance(node.op, ops.Elementwise | ops.Cast | ops.Reduce | ops.CumSum | ops.MatMul)
    if kind in "iu" and size < 4 and computes and node.op not in _EXACT_IN_INT32:
        return f"Core ML has no arithmetic in {node.dtype}"
    return None


def check_positions(graph: Graph, largest: dims.Sizes) -> None:
    """Arithmetic on positions, such as a Resize's, multiplies two sizes. Core ML would let it overflow unnoticed."""
    for ramp in filter(None, (as_ramp(node) for node in graph.nodes if node.inputs)):
        spans = (stride * (length - 1) for stride, length in zip(ramp.strides, ramp.shape, strict=True))
        if sum(abs(dims.evaluate(dim, largest)) for dim in (ramp.offset, *spans)) >= 2**31:
            sizes = ", ".join(f"{name}={size}" for name, size in largest.items())
            raise UnsupportedError(
                f"At {sizes}, the model computes positions that do not fit Core ML's 32-bit integers. "
                "Give it smaller ranges of sizes, or export the model with fixed sizes."
            )


def _overflows(dim: Dim) -> bool:
    """Whether a step on the way to `dim` has a factor so large that sizes in the thousands would overflow it."""
    calls = [atom for atom in dims.atoms_in(dim) if isinstance(atom, dims.Call)]
    steps = [call.left for call in calls] + [call.right for call in calls if call.function != "scale"]
    terms = (term for x in steps for term in (x.terms if isinstance(x, dims.Expr) else [((), x)]))
    return any(abs(factor) >= (2**19 if atoms else 2**31) for atoms, factor in terms)


def _widen_choice(node: Node) -> Node | None:
    """MIL takes the shape of a `select` from its two values alone."""
    if node.op != ops.where or broadcast_shapes(*(x.shape for x in node.inputs[1:])) == node.shape:
        return None
    condition, chosen, other = node.inputs
    return ops.where(condition, ops.Broadcast(node.shape)(chosen), other)


def _gather_truths(node: Node) -> Node | None:
    if isinstance(node.op, ops.Gather) and node.dtype == BOOL:
        return ops.Cast(BOOL)(node.op(ops.Cast(FLOAT32)(node.inputs[0]), node.inputs[1]))
    return None
