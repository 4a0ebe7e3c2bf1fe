"""Runs `optimize` on a few nodes, and checks that it leaves their values as they were."""

from collections import Counter

import numpy as np

from palmtop.graph import BOOL, FLOAT32, Graph, Input, constant, dims, interpret, symbol
from palmtop.graph.graph import ancestors
from palmtop.passes import optimize

BATCH, LENGTH = symbol("batch", 0), symbol("length", 1, 8)


def given(name, *shape, dtype=FLOAT32):
    return Input(name, dtype, shape)(name=name)


def weights(*shape, seed=0):
    return constant(np.random.default_rng(seed).standard_normal(shape, np.float32))


def graph_of(*outputs):
    inputs = tuple(node for node in ancestors(outputs) if isinstance(node.op, Input))
    return Graph(inputs, {f"y{number}": node for number, node in enumerate(outputs)})


def optimized(*outputs):
    graph = graph_of(*outputs)
    result = optimize(graph)
    random = np.random.default_rng(0)
    for batch, length in ((2, 3), (0, 1), (1, 1), (3, 8)):
        inputs = {}
        for node in graph.inputs:
            values = random.standard_normal(dims.concrete(node.shape, {"batch": batch, "length": length}))
            inputs[node.op.name] = values > 0 if node.dtype == BOOL else values.astype(node.dtype)
        after = interpret(result, inputs)
        for name, before in interpret(graph, inputs).items():
            np.testing.assert_allclose(after[name], before, rtol=1e-4, atol=1e-5, strict=True)
    return result


def kinds(graph):
    """How many of each op a graph runs."""
    return Counter(node.op.kind for node in graph.nodes if not isinstance(node.op, Input) and not node.is_constant)
