"""Fuses pointwise ops with each other, and into the layer that feeds them.

A node joins its users' group when nothing outside the group reads it and it has the group's shape, so no value is
lost and none is computed twice.
"""

from collections.abc import Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, ops, substitute

MOST_MEMBERS = 24
"""Beyond this a kernel runs out of registers, and a longer chain saves little more."""


def fuse(graph: Graph) -> Graph:
    groups = _find_groups(graph)
    return substitute(graph, lambda node, new: _fused(groups[node], new) if node in groups else None)


def _find_groups(graph: Graph) -> dict[Node, list[Node]]:
    """The members of each group, by its last node, with users before their operands."""
    groups: dict[Node, list[Node]] = {}
    last_of: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        is_pointwise = isinstance(node.op, ops.Pointwise) and not isinstance(node.op, ops.Formula)
        homes = {last_of.get(user) for user in graph.users[node]}
        last = homes.pop() if len(homes) == 1 and node not in graph.results else None
        if last is not None and last.shape == node.shape and len(groups[last]) < MOST_MEMBERS:
            if is_pointwise:
                groups[last].append(node)
                last_of[node] = last
                continue
            if _is_bare_layer(node) and not any(map(_is_bare_layer, groups[last])):
                groups[last].append(node)
        if is_pointwise:
            groups[node], last_of[node] = [node], node
    return groups


def _fused(members: list[Node], new: Mapping[Node, Node]) -> Node | None:
    layers = [node for node in members if _is_bare_layer(node)]
    chain = [node for node in reversed(members) if node not in layers]
    operands = dict.fromkeys(x for node in chain for x in node.inputs if x not in members)
    literals = [x for x in operands if x.is_constant and x.rank == 0]
    extras = [x for x in operands if x not in literals]
    if not layers and not extras:
        return None

    number = {node: i for i, node in enumerate([*layers, *extras, *literals, *chain])}
    terms = [ops.Term(ops.Literal(x.dtype, x.load().tobytes()), (), x.dtype) for x in literals]
    for node in chain:
        assert isinstance(node.op, ops.Pointwise)
        terms.append(ops.Term(node.op, tuple(number[x] for x in node.inputs), node.dtype))
    formula = ops.Formula(tuple(terms))
    if not layers:
        return formula(*(new[x] for x in extras))
    (layer,) = layers
    assert isinstance(layer.op, ops.Layer)
    return replace(layer.op, epilogue=formula)(*(new[x] for x in (*layer.inputs, *extras)), name=layer.name)


def _is_bare_layer(node: Node) -> bool:
    return isinstance(node.op, ops.Layer) and not node.op.epilogue.terms
