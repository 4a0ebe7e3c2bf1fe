"""Says which type each product is multiplied in."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, ops, substitute


def set_precisions(graph: Graph, choose: Callable[[Node], str]) -> Graph:
    """`choose` is asked about each layer and attention node of the graph as it was given."""

    def assign(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.WeightedLayer | ops.Attention):
            return None
        return replace(node.op, precision=choose(node))(*(new[operand] for operand in node.inputs))

    return substitute(graph, assign)
