"""A model as a graph of nodes, and the one way to change it: `rewrite`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from palmtop.graph.dims import Dim
from palmtop.graph.node import Node, Op

Rule: TypeAlias = Callable[[Node], Node | None]
"""Returns a node with the same value as its argument, or None to decline."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's inputs and outputs. Its other nodes are found by following the operands of the outputs.

    `inputs` are `Input` nodes whose dimensions are numbers or plain symbols. `outputs` keep the model's order.

    `requirements` give, for some symbols, an expression that the symbol must equal. For example, `height` may have to
    be `32 * (height // 32)`, or `total` to be `past + length`. Inputs that break one are refused before a run.
    """

    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]
    requirements: Mapping[str, Dim] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node that an output depends on, each after its operands."""
        return ancestors(self.outputs.values())

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """The nodes that read each node, each listed once."""
        users: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.nodes)}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        return users

    @cached_property
    def output_nodes(self) -> frozenset[Node]:
        return frozenset(self.outputs.values())

    def only_user(self, node: Node) -> Node | None:
        """The node that reads `node`. Returns None if there are several, or if `node` is also an output."""
        users = self.users[node]
        return users[0] if len(users) == 1 and node not in self.output_nodes else None

    def __str__(self) -> str:
        numbers = {node: number for number, node in enumerate(self.nodes)}
        return "\n".join(
            f"%{number} = {node!r}({', '.join(f'%{numbers[operand]}' for operand in node.inputs)})"
            for node, number in numbers.items()
        )


def ancestors(roots: Iterable[Node]) -> tuple[Node, ...]:
    """The roots and every node that they depend on, in topological order.

    This is a loop because a deep model would overflow Python's stack.
    """
    done: dict[Node, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [operand for operand in pending[-1].inputs if operand not in done]
        if waiting:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return tuple(done)


def substitute(graph: Graph, build: Callable[[Node, Mapping[Node, Node]], Node | None]) -> Graph:
    """Rebuild the graph once, in order.

    `build` gets each old node and the new node of every earlier one. It returns the replacement, or None to keep
    the op on its new operands. Equal ops on the same operands are merged.
    """
    new: dict[Node, Node] = {}
    merged: dict[tuple[Op, tuple[Node, ...]], Node] = {}
    for old in graph.nodes:
        node = build(old, new) or with_operands(old, new)
        assert (node.dtype, node.shape) == (old.dtype, old.shape), f"{old} was replaced by {node}"
        if old.name and not node.name and node.inputs:
            node = replace(node, name=old.name)
        new[old] = merged.setdefault((node.op, node.inputs), node)
    outputs = {name: new[node] for name, node in graph.outputs.items()}
    return graph if outputs == graph.outputs else replace(graph, outputs=outputs)


def with_operands(node: Node, new: Mapping[Node, Node]) -> Node:
    """A copy of `node` on the replacements of its operands, or `node` itself if none of them has changed."""
    operands = tuple(map(new.__getitem__, node.inputs))
    return node if operands == node.inputs else Node(node.op, operands, node.dtype, node.shape, node.name)


def first_of(*rules: Rule) -> Rule:
    """Combine rules into one that tries each in turn.

    It remembers the nodes that every rule declined, so make a new one for each graph.
    """
    declined: set[Node] = set()

    def apply(node: Node) -> Node | None:
        if node not in declined:
            for rule in rules:
                if (result := rule(node)) is not None:
                    return result
            declined.add(node)
        return None

    return apply


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Apply the rules everywhere until none fires.

    Nodes are immutable, so a rule may look through operands freely: one that is used elsewhere simply stays.
    """
    rule = first_of(*rules)

    def apply(old: Node, new: Mapping[Node, Node]) -> Node:
        node = with_operands(old, new)
        return rule(node) or node

    while (rewritten := substitute(graph, apply)) is not graph:
        graph = rewritten
    return graph
