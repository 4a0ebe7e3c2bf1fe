"""Keeps each node's operand while a graph is lowered, and the checks that the runtime must make.

NNAPI has no int64, and can do little with int32 and bool. So every tensor is held as float32, and the runtime checks
that the integers which take part in arithmetic stay small enough to be exact.
"""

import numpy as np

from palmtop.backends.guards import Guard
from palmtop.graph import BOOL, Graph, Node, ops

COMPARISONS = (ops.equal, ops.less)
_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.neg, ops.absolute, ops.matmul)


class UnsupportedNodeError(Exception):
    """Says why NNAPI cannot take the node that is being lowered."""


class NnapiBuilder:
    def __init__(self, graph: Graph, level: int, relaxed: bool) -> None:
        self.graph = graph
        self.level = level  # NNAPI's feature level
        self.relaxed = relaxed  # whether drivers may compute float32 in fp16
        self.exact_below = 2**11 if relaxed else 2**24  # integers of smaller magnitude are never rounded
        self.layer = ""  # the model's own name for what is being lowered
        self.operands: dict[Node, Node] = {}  # by node of the graph
        self.layer_names: dict[Node, str] = {}  # by operand
        self.guards: dict[tuple[Node, Guard], None] = {}  # an ordered set of operands, each with its check
        self.unsupported: dict[Node, str] = {}
        self._kept_exact: set[Node] = set()

    def operands_of(self, node: Node) -> list[Node]:
        return [self.operands[x] for x in node.inputs]

    def name_after_layer(self, operand: Node) -> None:
        """Give the current layer's name to an operand and to those that it reads, unless they have one."""
        if operand not in self.layer_names:
            self.layer_names[operand] = self.layer
            for source in operand.inputs:
                self.name_after_layer(source)

    def guard_arithmetic(self, node: Node) -> None:
        """Have the runtime check the integers on which this node's result depends for being exact.

        Rounding keeps numbers in order, so moving, choosing and comparing with an exact constant need no check.
        """
        op = node.op
        is_sum = isinstance(op, ops.CumSum) or (isinstance(op, ops.Reduce) and op.combine == ops.add)
        if op in _ARITHMETIC or is_sum:
            self.keep_exact(*node.inputs, node)
        elif isinstance(op, ops.Cast) and not np.can_cast(node.inputs[0].dtype, node.dtype):
            self.keep_exact(node)
        elif op in COMPARISONS and not any(map(self._is_always_exact, node.inputs)):
            self.keep_exact(*node.inputs)

    def keep_exact(self, *nodes: Node) -> None:
        """Have the runtime check that each node's integers fit both their own type and a float."""
        for node in nodes:
            if node not in self._kept_exact and not self._is_always_exact(node):
                self._kept_exact.add(node)
                limits = np.iinfo(node.dtype)
                guard = Guard(max(limits.min, 1 - self.exact_below), min(limits.max + 1, self.exact_below), self.layer)
                self.guards[self.operands[node], guard] = None

    def _is_always_exact(self, node: Node) -> bool:
        if node.dtype.kind not in "iu" or (isinstance(node.op, ops.Cast) and node.inputs[0].dtype == BOOL):
            return True
        return node.is_constant and bool((np.abs(node.load().astype(float)) < self.exact_below).all())
