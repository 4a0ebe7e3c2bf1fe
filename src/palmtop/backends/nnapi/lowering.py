"""Lowers the nodes of a graph to NNAPI's operations, for one feature level."""

from palmtop.backends.nnapi.builder import NnapiBuilder, UnsupportedNodeError
from palmtop.backends.nnapi.emit import EMITTERS, host_input, no_such_operation
from palmtop.backends.nnapi.expansions import EXPANSIONS
from palmtop.backends.nnapi.plan import LEVELS
from palmtop.graph import FLOAT32, Graph, Node, ops
from palmtop.passes.legalize import KernelTable, is_listed, kernel_for
from palmtop.passes.legalize.idioms import recognise_idioms


def kernel_table(precision: str) -> KernelTable:
    """The same nodes are unsupported at every feature level. A phone's drivers may refuse more."""

    def check(graph: Graph) -> dict[Node, str]:
        return lower_nodes(graph, min(LEVELS), relaxed=precision == "fp16").unsupported

    return KernelTable({*EMITTERS, *EXPANSIONS}, check=check, passes=(recognise_idioms,))


def lower_nodes(graph: Graph, level: int, *, relaxed: bool) -> NnapiBuilder:
    """An unsupported node is noted and replaced by a placeholder, so that one pass finds them all."""
    build = NnapiBuilder(graph, level, relaxed)
    for node in graph.nodes:
        build.layer = node.name or node.op.kind
        try:
            build.name_after_layer(_lower(build, node))
        except UnsupportedNodeError as error:
            build.unsupported[node] = str(error)
            build.operands[node] = host_input(node)
    for name, output in graph.outputs.items():
        build.layer = name
        build.keep_exact(output)
    return build


def _lower(build: NnapiBuilder, node: Node) -> Node:
    """Return the node's operand. The nodes of an expansion are new, so they are lowered here too, recursively."""
    if node in build.operands:
        return build.operands[node]
    _check_types(node)
    op = node.op
    expanded = kernel_for(EXPANSIONS, op)(build, node, op) if is_listed(EXPANSIONS, op) else None
    if expanded:
        build.operands[node] = _lower(build, expanded)
    elif is_listed(EMITTERS, op):
        for x in node.inputs:
            _lower(build, x)
        build.operands[node] = kernel_for(EMITTERS, op)(build, node, op)
    else:
        raise no_such_operation(node)
    build.guard_arithmetic(node)
    return build.operands[node]


def _check_types(node: Node) -> None:
    if isinstance(node.op, ops.WeightedLayer) and node.inputs[0].dtype.kind == "u":
        raise UnsupportedNodeError("quantised layers are not lowered; use the float model")
    for x in (node, *node.inputs):
        if x.dtype != FLOAT32 and x.dtype.kind not in "biu":
            raise UnsupportedNodeError(f"{x.dtype} tensors are not supported")
    if 0 in node.shape:
        raise UnsupportedNodeError("NNAPI has no empty tensors")
