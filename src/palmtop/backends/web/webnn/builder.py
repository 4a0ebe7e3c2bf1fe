"""Keeps each node's operand while a graph is lowered, in whichever types it is needed."""

from palmtop.backends.guards import Guard
from palmtop.backends.web.webnn.operands import FLOAT16, LAZY, cast, operand_type
from palmtop.graph import FLOAT32, DType, Graph, Node
from palmtop.passes.legalize.low_precision import Fp16Nodes, choose_fp16_nodes


class WebNnBuilder:
    def __init__(self, graph: Graph, precision: str) -> None:
        self.graph = graph
        self.precision = precision
        self.operands: dict[Node, Node] = {}  # by node of the graph, in whatever shape and type each was made
        self.origins: dict[Node, Node] = {}  # the node of the graph that each operand was made for
        self.guards: dict[tuple[Node, Guard], None] = {}  # an ordered set of operands, each with its check
        self.outputs: list[Node] = []
        self._fp16 = choose_fp16_nodes(graph) if precision == "fp16" else Fp16Nodes(set(), set())
        self._converted: dict[tuple[Node, DType], Node] = {}

    def define(self, node: Node, operand: Node) -> None:
        self.operands[node] = cast(operand, FLOAT16) if node in self._fp16.stored else operand
        self.note_origin(self.operands[node], node)

    def guard(self, operand: Node, guard: Guard, node: Node) -> None:
        """Have the runtime check an operand on behalf of a node."""
        self.guards[operand, guard] = None
        self.note_origin(operand, node)

    def note_origin(self, operand: Node, node: Node) -> None:
        if operand not in self.origins:
            self.origins[operand] = node
            for source in operand.inputs:
                self.note_origin(source, node)

    def value(self, node: Node, *, in_fp16: bool = False) -> Node:
        """Return the node's operand in the node's own shape and type, or with `in_fp16`, in fp16 if it is float32."""
        dtype = FLOAT16 if in_fp16 and node.dtype == FLOAT32 else operand_type(node.dtype)
        if (node, dtype) not in self._converted:
            self._converted[node, dtype] = LAZY.reshape(cast(self.operands[node], dtype), node.shape)
        return self._converted[node, dtype]

    def operands_of(self, node: Node) -> list[Node]:
        """Return the values of the node's inputs, in the type that it computes in."""
        return [self.value(x, in_fp16=node in self._fp16.computed) for x in node.inputs]
