"""Rewrites a graph as a training framework's exporter would write it, which is what engines are tuned to recognise."""

from collections.abc import Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, ops, rewrite, substitute
from palmtop.passes.fold import folded
from palmtop.passes.legalize.channels_first import to_channels_first
from palmtop.passes.legalize.idioms import recognise_idioms

_COMMON_FUSED_OPS = (ops.WeightedLayer, ops.Pool, ops.Attention, ops.LayerNorm, ops.Softmax, ops.Gelu)
"""The fused ops that engines have too. Any other is decomposed."""


def conventional(graph: Graph) -> Graph:
    """Undo palmtop's own fusions, make images channels-first, and give activations and means their own ops."""
    return recognise_idioms(to_channels_first(unfused(graph)))


def unfused(graph: Graph) -> Graph:
    """Take apart the fused ops and the merged layers that only palmtop's own kernels gain from."""
    return _split_merged_linears(rewrite(graph, _unfuse))


def _unfuse(node: Node) -> Node | None:
    if isinstance(node.op, ops.WeightedLayer) and node.op.epilogue.terms:
        return node.op.split_epilogue(node)
    if isinstance(node.op, ops.Attention) and node.op.zero_masked_rows:
        plain = replace(node.op, zero_masked_rows=False)(*node.inputs, name=node.name)
        return node.op.zero_where_fully_masked(plain, node.inputs[3:])
    return None if isinstance(node.op, _COMMON_FUSED_OPS) else node.op.decompose(*node.inputs)


def _split_merged_linears(graph: Graph) -> Graph:
    """Split each Linear that is only read in slices of its columns, because an engine would copy each slice."""

    def slices_columns(node: Node) -> bool:
        op = node.op
        return isinstance(op, ops.Slice) and op.axis == node.rank - 1 and isinstance(op.start + op.length, int)

    def split(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.Slice) or not isinstance(node.inputs[0].op, ops.Linear):
            return None
        (merged,) = node.inputs
        if merged in graph.outputs.values() or not all(map(slices_columns, graph.users[merged])):
            return None
        x, weight, bias = new[merged].inputs
        rows = replace(node.op, axis=0)  # the weight has a row for each column of the result
        return merged.op(x, folded(rows(weight)), folded(rows(bias)), name=node.name or merged.name)

    return substitute(graph, split)
