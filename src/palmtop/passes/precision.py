"""Says which type each product is multiplied in."""

from dataclasses import replace

from palmtop.graph import Graph, Node, ops, rewrite


def set_precision(graph: Graph, linear: str, attention: str) -> Graph:
    def assign(node: Node) -> Node | None:
        if not isinstance(node.op, ops.Linear | ops.Attention):
            return None
        precision = linear if isinstance(node.op, ops.Linear) else attention
        return None if node.op.precision == precision else replace(node.op, precision=precision)(*node.inputs)

    return rewrite(graph, assign)
