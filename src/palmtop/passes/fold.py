"""Constant folding: computes at compile time whatever depends only on constants.

A small result is computed at once. A large one, such as a transposed weight, is computed each time it is read, so that
the graph never holds its weights in memory. A large result is not folded if it would be larger than its operands
together.
"""

from dataclasses import dataclass, replace

import numpy as np

from palmtop.graph import Array, Constant, Graph, Node, Rule, constant, dims, interpret, ops
from palmtop.passes.matching import is_small


def folding_rules() -> tuple[Rule, ...]:
    """Make the constant-folding rules. They remember the constants they have seen, so each graph needs new ones."""
    seen: dict[object, Node] = {}

    def merge_equal_constants(node: Node) -> Node | None:
        """Equal small constants become one node, which lets equal expressions on them merge in turn."""
        if not node.is_constant or not is_small(node):
            return None
        value = node.load()
        key = (node.dtype, node.shape, value.tobytes())
        if key not in seen:
            seen[key] = constant(np.array(value), name=node.name)  # a copy: a view would keep its whole base
        return None if seen[key] is node else seen[key]

    def fold_constants(node: Node) -> Node | None:
        if not _is_worth_folding(node):
            return None
        key = (node.op, node.inputs)
        if key not in seen:
            result = folded(node)
            seen[key] = merge_equal_constants(result) or result
        return seen[key]

    return merge_equal_constants, fold_constants


def folded(node: Node) -> Node:
    """The constant that `node` computes. Its operands must all be constants."""
    recipe = _Recipe(replace(node, inputs=tuple(map(_unfolded, node.inputs))))
    name = next((operand.name for operand in node.inputs if operand.name), node.name)
    if is_small(node):
        return constant(np.array(recipe()), name=name)
    return Constant(recipe, node.dtype, dims.concrete(node.shape, {}))(name=name)


@dataclass(frozen=True)
class _Recipe:
    """The `read` function of a folded constant. It interprets the nodes that the constant came from."""

    source: Node

    def __call__(self) -> Array:
        return interpret(Graph((), {"value": self.source}), {})["value"]


def _unfolded(node: Node) -> Node:
    """The node that a lazily folded constant came from, and any other node as it is.

    Recipes thus join into one graph rather than call each other, so a long chain of them needs no deep stack.
    """
    return node.op.read.source if isinstance(node.op, Constant) and isinstance(node.op.read, _Recipe) else node


def _is_worth_folding(node: Node) -> bool:
    if isinstance(node.op, Constant | ops.Broadcast) or not all(operand.is_constant for operand in node.inputs):
        return False
    if not node.is_foldable:
        return False
    if isinstance(node.op, ops.Gather):  # an index outside its table stays, to be reported when the model runs
        table, indices = node.inputs
        if node.op.first_bad_index(table.shape, indices.load()) is not None:
            return False
    return is_small(node) or dims.at_most(node.size, sum(operand.size for operand in node.inputs))
