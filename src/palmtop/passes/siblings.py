"""Merges the Linears that read one tensor, such as attention's query, key and value, into one wider Linear.

The input is then packed once, and the threads synchronise once instead of three times. A Linear that feeds a pointwise
op stays apart, since that op can become its epilogue.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from palmtop.graph import Dim, Graph, Node, Op, ops, substitute
from palmtop.passes.fold import folded

MAX_LISTED_NAMES = 8


def merge_sibling_linears(graph: Graph) -> Graph:
    groups: dict[tuple[Op, Node], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        feeds_pointwise = any(isinstance(user.op, ops.Pointwise) for user in graph.users[node])
        if isinstance(node.op, ops.Linear) and not node.op.epilogue.terms and not feeds_pointwise:
            groups[node.op, node.inputs[0]].append(node)
    siblings_of = {node: group for group in groups.values() if len(group) > 1 for node in group}
    parts: dict[Node, Node] = {}

    def take_part(old: Node, new: Mapping[Node, Node]) -> Node | None:
        if old in siblings_of and old not in parts:
            parts.update(_merged(siblings_of[old], new[old.inputs[0]]))
        return parts.get(old)

    return substitute(graph, take_part)


def _merged(siblings: Sequence[Node], x: Node) -> dict[Node, Node]:
    """Build one wide Linear on `x`, and return the slice of its result that replaces each sibling."""
    weight, bias = (folded(ops.Concat(0)(*(node.inputs[operand] for node in siblings))) for operand in (1, 2))
    whole = siblings[0].op(x, weight, bias, name=_joint_name([node.name for node in siblings]))
    parts = {}
    start: Dim = 0
    for node in siblings:
        parts[node] = ops.Slice(whole.rank - 1, start, node.shape[-1])(whole)
        start += node.shape[-1]
    return parts


def _joint_name(names: Sequence[str]) -> str:
    """Name a merged layer. For example, `self.query` and `self.key` give `self.query+key`."""
    shared = os.path.commonprefix(names).rfind(".") + 1  # noqa: RUF071 (characters are what is wanted)
    ends = list(dict.fromkeys(name[shared:] for name in names if name))
    return names[0][:shared] + "+".join(ends if len(ends) <= MAX_LISTED_NAMES else [ends[0], f"{len(ends) - 1} more"])
