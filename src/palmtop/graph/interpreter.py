"""Runs a graph in NumPy. This is slow, and it defines what every backend must compute."""

from collections.abc import Mapping

import numpy as np

from palmtop.graph.dims import Sizes, as_symbol, concrete
from palmtop.graph.graph import Graph
from palmtop.graph.node import Array, Input, Node


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Compute the graph's outputs. `inputs` must hold every input, in its declared type."""
    given = {node: inputs[node.op.name] for node in graph.inputs if isinstance(node.op, Input)}
    sizes = {
        symbol.name: size
        for node, array in given.items()
        for dim, size in zip(node.shape, array.shape, strict=True)
        if (symbol := as_symbol(dim))
    }
    values = dict(given)
    for node in graph.nodes:
        if node not in given:
            values[node] = evaluate_node(node, sizes, *(values[operand] for operand in node.inputs))
        for operand in set(node.inputs):
            if graph.users[operand][-1] is node and operand not in graph.output_nodes:
                del values[operand]
    return {name: values[node] for name, node in graph.outputs.items()}


def evaluate_node(node: Node, sizes: Sizes, *operands: Array) -> Array:
    """Compute one node from the values of its operands, in the node's declared type."""
    with np.errstate(all="ignore"):  # NaN and infinity are results, as they are in a kernel
        value = np.asarray(node.op.evaluate(sizes, *operands)).astype(node.dtype, copy=False)
    assert value.shape == concrete(node.shape, sizes), f"{node} evaluated to shape {value.shape}"
    return value
