"""Spells a graph as a training framework's exporter would, which is what other engines are tuned to recognise."""

from collections.abc import Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, ops, rewrite, substitute
from palmtop.passes.fold import folded
from palmtop.passes.legalize.idioms import name_idioms
from palmtop.passes.legalize.planar import channels_first

_USUAL = (ops.WeightedLayer, ops.Pool, ops.Attention, ops.LayerNorm, ops.Softmax, ops.Gelu)
"""The fused ops that other engines have too. Any other is decomposed."""


def conventional(graph: Graph) -> Graph:
    """Nothing is fused or merged, images are `Planar`, and activations and means have the ops of `idioms`."""
    return name_idioms(channels_first(unfused(graph)))


def unfused(graph: Graph) -> Graph:
    return _split_merged_linears(rewrite(graph, _unfuse))


def _unfuse(node: Node) -> Node | None:
    if isinstance(node.op, ops.WeightedLayer) and node.op.epilogue.terms:
        return node.op.split_epilogue(node)
    if isinstance(node.op, ops.Attention) and node.op.zero_masked_rows:
        plain = replace(node.op, zero_masked_rows=False)(*node.inputs, name=node.name)
        return node.op.zero_where_fully_masked(plain, node.inputs[3:])
    return None if isinstance(node.op, _USUAL) else node.op.decompose(*node.inputs)


def _split_merged_linears(graph: Graph) -> Graph:
    """A Linear that is only read in slices of its columns: these engines would copy each slice."""

    def is_columns(node: Node) -> bool:
        op = node.op
        return isinstance(op, ops.Slice) and op.axis == node.rank - 1 and isinstance(op.start + op.length, int)

    def split(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.Slice) or not isinstance((whole := node.inputs[0]).op, ops.Linear):
            return None
        if whole in graph.outputs.values() or not all(map(is_columns, graph.users[whole])):
            return None
        x, *parameters = new[whole].inputs
        return whole.op(x, *(folded(replace(node.op, axis=0)(y)) for y in parameters), name=node.name or whole.name)

    return substitute(graph, split)
