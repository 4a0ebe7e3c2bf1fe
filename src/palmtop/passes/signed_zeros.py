"""Keeps `x + 0` in effect where the sign of a zero can change a result.

Adding zero turns -0 into +0 and changes nothing else. The two zeros are equal, so the addition can usually be dropped.
The exceptions are divisors and the bases of powers: `1 / -0` is -inf, and `1 / +0` is +inf.
"""

from collections.abc import Mapping

import numpy as np

from palmtop.graph import Graph, Node, constant, ops, substitute
from palmtop.passes.matching import as_added_zero, unbroadcast, uniform

_SAME_FOR_BOTH_ZEROS = (ops.absolute, ops.cos, ops.exp, ops.log)
# A backend may start a sum from either zero, so the sign of a sum that comes to zero is not defined.
_SUMS = (ops.MatMul, ops.WeightedLayer, ops.Attention, ops.LayerNorm, ops.Softmax, ops.LogSoftmax)


def protect_added_zeros(graph: Graph) -> Graph:
    """Rewrite each `x + 0` whose sign can be observed as `where(x == 0, +0, x)`.

    The value is the same, and neither `simplify` nor another engine's optimiser takes that form for a no-op.
    """
    additions = {node for node in graph.nodes if as_added_zero(node)}
    observed = additions & nodes_with_observed_zero_sign(graph) if additions else set()
    if not observed:
        return graph

    def protect(old: Node, new: Mapping[Node, Node]) -> Node | None:
        operands = as_added_zero(old) if old in observed else None
        if operands is None:
            return None
        x, zeros = (new[operand] for operand in operands)
        # `x + -0` and `x - +0` leave a negative zero as it is.
        clears_sign = constant(np.signbit(unbroadcast(zeros).load()) == (old.op == ops.sub))
        becomes_positive = ops.bit_and(ops.equal(x, 0), clears_sign)
        return ops.Broadcast(old.shape)(ops.where(becomes_positive, constant(0, x.dtype), x, name=old.name))

    return substitute(graph, protect)


def nodes_with_observed_zero_sign(graph: Graph) -> set[Node]:
    """The nodes whose zeros can reach a divisor or the base of a power with their sign intact."""
    observed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.dtype.kind != "f":
            continue
        if node.op == ops.div:
            observed.add(node.inputs[1])
        elif node.op == ops.power and _may_be_odd(node.inputs[1]):
            observed.add(node.inputs[0])
        if node in observed and _passes_on_zero_sign(node):
            observed.update(node.inputs)
    return observed


def _may_be_odd(exponent: Node) -> bool:
    value = uniform(exponent)
    return value is None or value % 2 == 1


def _passes_on_zero_sign(node: Node) -> bool:
    """Whether the sign of a zero in an operand can reach the result. An unknown op is assumed to pass it on."""
    match node.op:
        case ops.mul:
            return node.inputs[0] is not node.inputs[1]
        case ops.add | ops.sub:  # If one operand is not zero, a result of zero is always +0.
            return not any(uniform(operand) for operand in node.inputs)
        case ops.maximum:
            return not any((uniform(operand) or 0) > 0 for operand in node.inputs)
        case ops.power:
            return _may_be_odd(node.inputs[1])
        case ops.Reduce(combine):
            return combine != ops.add
    return node.op not in _SAME_FOR_BOTH_ZEROS and not isinstance(node.op, _SUMS)
