"""Fuses pointwise ops with each other, into the layer that feeds them, and into the reduction that reads them.

Nodes are collected into groups, from the outputs backwards. A node joins its users' group if nothing outside the group
reads it and it has the group's shape. Each group becomes one `Formula`, or the epilogue of the one layer in it. No node
is computed twice, apart from the subtraction that centres the input of a norm.
"""

from collections.abc import Mapping
from dataclasses import replace

from palmtop.graph import Graph, Node, ops, substitute
from palmtop.passes.matching import with_rank

MAX_GROUP_SIZE = 24
"""With more ops in a group, a kernel runs out of registers, and a longer chain saves little more."""


def fuse(graph: Graph) -> Graph:
    groups = _find_groups(graph)
    return _fuse_reductions(
        substitute(graph, lambda node, new: _fuse_group(groups[node], new) if node in groups else None)
    )


def _find_groups(graph: Graph) -> dict[Node, list[Node]]:
    """Map the last node of each group to the group's members, which are listed with users before their operands."""
    groups: dict[Node, list[Node]] = {}
    last_of: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        is_pointwise = isinstance(node.op, ops.Pointwise) and not isinstance(node.op, ops.Formula)
        user_groups = {last_of.get(user) for user in graph.users[node]}
        last = user_groups.pop() if len(user_groups) == 1 and node not in graph.output_nodes else None
        if last is not None and _can_join(groups, last, node):
            if is_pointwise:
                groups[last].append(node)
                last_of[node] = last
                continue
            if _is_layer_without_epilogue(node) and not any(map(_is_layer_without_epilogue, groups[last])):
                groups[last].append(node)
        if _is_centring(graph, node) and all(_can_join(groups, last_of.get(x), node) for x in graph.users[node]):
            for last in dict.fromkeys(last_of[user] for user in graph.users[node]):
                groups[last].append(node)
        elif is_pointwise:
            groups[node], last_of[node] = [node], node
    return groups


def _can_join(groups: Mapping[Node, list[Node]], last: Node | None, node: Node) -> bool:
    """Whether `node` fits into the group that ends in `last`."""
    return last is not None and last.shape == node.shape and len(groups[last]) < MAX_GROUP_SIZE


def _is_centring(graph: Graph, node: Node) -> bool:
    """Whether `node` is like `x - mean(x)` or `x - max(x)`, which is cheaper to compute in each user than to store."""
    if node.op != ops.sub or node in graph.output_nodes or node.inputs[1].shape == node.shape:
        return False
    return any(isinstance(user.op, ops.Reduce) for user in graph.users[node.inputs[0]])


def _fuse_group(members: list[Node], new: Mapping[Node, Node]) -> Node | None:
    """Build one node that computes a whole group. Returns None if the group reads only scalar constants."""
    layers = [node for node in members if _is_layer_without_epilogue(node)]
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
    assert isinstance(layer.op, ops.WeightedLayer)
    return replace(layer.op, epilogue=formula)(*(new[x] for x in (*layer.inputs, *extras)), name=layer.name)


def _fuse_reductions(graph: Graph) -> Graph:
    """Merge each formula that only a reduction reads into that reduction."""

    def absorb(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, ops.Reduce) or graph.only_user(node.inputs[0]) is not node:
            return None
        values = new[node.inputs[0]]
        if not isinstance(values.op, ops.Formula):
            return None
        # An operand that only holds positions along the reduced axis is replaced by the kernel's own loop counter.
        for index, operand in enumerate(values.inputs):
            if not _is_position_along(operand, values, node.op.axes):
                continue
            others = values.inputs[:index] + values.inputs[index + 1 :]
            if ops.ReduceFormula.unreduced_shape(others) == values.shape:
                formula = _with_input_last(values.op, index, len(others))
                return ops.ReduceFormula(node.op, formula, uses_position=True)(*others)
        return ops.ReduceFormula(node.op, values.op)(*values.inputs)

    return substitute(graph, absorb)


def _is_position_along(operand: Node, values: Node, axes: tuple[int, ...]) -> bool:
    """Whether `operand`, broadcast to `values`, is the position along the one axis in `axes`."""
    source = operand.inputs[0] if isinstance(operand.op, ops.Reshape) else operand
    if len(axes) != 1 or not isinstance(source.op, ops.Iota):
        return False
    return source.size == values.shape[axes[0]] == with_rank(operand, values.rank).shape[axes[0]]


def _with_input_last(formula: ops.Formula, index: int, last: int) -> ops.Formula:
    """Renumber the formula's inputs so that input `index` becomes input `last`, and those after it move up."""
    renumbered = {index: last} | {number: number - 1 for number in range(index + 1, last + 1)}
    terms = (replace(term, operands=tuple(renumbered.get(x, x) for x in term.operands)) for term in formula.terms)
    return ops.Formula(tuple(terms))


def _is_layer_without_epilogue(node: Node) -> bool:
    return isinstance(node.op, ops.WeightedLayer) and not node.op.epilogue.terms
