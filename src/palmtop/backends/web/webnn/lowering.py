"""Lowers the nodes of a legalized graph to calls of `MLGraphBuilder`."""

from collections.abc import Container

from palmtop.backends.web.webnn.builder import WebNnBuilder
from palmtop.backends.web.webnn.emit import EMITTERS
from palmtop.backends.web.webnn.operands import Counter, leaf, operand_type
from palmtop.graph import Graph, Node
from palmtop.graph.graph import ancestors
from palmtop.passes.legalize import kernel_for
from palmtop.passes.legalize.overflow import may_overflow_int32, overflows


def lower_nodes(graph: Graph, precision: str, skipped: Container[Node] = ()) -> WebNnBuilder:
    """A node in `skipped` gets a placeholder, so that the rest of an unsupported graph can still be examined."""
    build = WebNnBuilder(graph, precision)
    for node in graph.nodes:
        if node in skipped:
            build.define(node, leaf(Counter(0), operand_type(node.dtype), node.shape))
        else:
            _lower(build, node)
    for node in graph.outputs.values():
        build.outputs.append(build.value(node))
        build.note_origin(build.outputs[-1], node)
    return build


def lower_overflow_flags(build: WebNnBuilder) -> dict[Node, Node]:
    """Return, for each node of the graph whose int64 result may not fit int32, an operand that is 1 if it does not."""
    flags = {node: overflows(node) for node in may_overflow_int32(build.graph)}
    for node in ancestors(flags.values()):
        if node not in build.operands:
            _lower(build, node)
    return {node: build.operands[flag] for node, flag in flags.items()}


def _lower(build: WebNnBuilder, node: Node) -> None:
    build.define(node, kernel_for(EMITTERS, node.op)(build, node, node.op))
