"""Sets the precision in which each layer and attention op multiplies."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, Op, ops, substitute


def set_precisions(
    graph: Graph, choose: Callable[[Node], str], calibrations: Mapping[Node, ops.Calibration] | None = None
) -> Graph:
    """Give each weighted layer and attention node the precision that `choose` returns, and its calibration if any.

    Both a fixed recipe and the mix that `auto` found reach the ops this way. `choose` and `calibrations` are asked
    about the nodes of the graph as it was given.
    """

    def assign(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.WeightedLayer | ops.Attention):
            return None
        op = with_precision(node.op, choose(node), (calibrations or {}).get(node))
        return op(*(new[operand] for operand in node.inputs))

    return substitute(graph, assign)


def with_precision(op: Op, precision: str, calibration: ops.Calibration | None = None) -> Op:
    """The same weighted layer or attention in another precision. Only a weighted layer takes a calibration."""
    if isinstance(op, ops.WeightedLayer):
        return replace(op, precision=precision, calibration=calibration or op.calibration)
    assert isinstance(op, ops.Attention)
    return replace(op, precision=precision)
