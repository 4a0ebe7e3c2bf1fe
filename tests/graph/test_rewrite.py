"""Walking and rewriting graphs."""

import sys

import numpy as np
import pytest

from palmtop.graph import FLOAT32, Constant, Graph, Input, interpret, ops, rewrite, symbol

X = Input("x", FLOAT32, (symbol("length"),))(name="x")


def graph_of(**outputs):
    return Graph((X,), outputs)


def kinds(graph):
    return [node.op.kind for node in graph.nodes]


def cancel_negations(node):
    return node.inputs[0].inputs[0] if node.op == ops.neg and node.inputs[0].op == ops.neg else None


def subtract_by_adding(node):
    return ops.add(node.inputs[0], ops.neg(node.inputs[1])) if node.op == ops.sub else None


def test_rules_fire_on_what_other_rules_made():
    graph = rewrite(graph_of(y=ops.sub(X, ops.neg(X), name="layer")), cancel_negations, subtract_by_adding)
    assert kinds(graph) == ["Input", "add"]
    assert graph.outputs["y"].name == "layer"
    assert interpret(graph, {"x": np.float32([1, 2])})["y"].tolist() == [2, 4]


def test_an_intermediate_that_is_also_an_output_stays():
    negated = ops.neg(X)
    graph = graph_of(z=ops.neg(negated), y=negated)
    assert graph.only_user(negated) is None
    outputs = interpret(rewrite(graph, cancel_negations), {"x": np.float32([3])})
    assert [(name, value.item()) for name, value in outputs.items()] == [("z", 3), ("y", -3)]


def test_equal_work_is_merged_and_different_work_is_not():
    same = ops.add(ops.Gelu()(X), ops.Gelu()(X))
    graph = rewrite(graph_of(y=ops.mul(same, ops.Gelu(approximate=True)(X))))
    assert kinds(graph) == ["Input", "Gelu", "add", "Gelu", "mul"]
    assert graph.only_user(graph.nodes[1]) is graph.nodes[2]
    assert graph.only_user(X) is None


def test_rewriting_reads_no_weights():
    weight = Constant(lambda: pytest.fail("a weight was read"), FLOAT32, (1,))()
    assert kinds(rewrite(graph_of(y=ops.sub(X, weight)), subtract_by_adding)) == ["Input", "Constant", "neg", "add"]


def test_a_rule_may_not_change_a_shape():
    with pytest.raises(AssertionError, match="was replaced by"):
        rewrite(graph_of(y=ops.neg(X)), lambda node: ops.Concat(0)(X, X) if node.op == ops.neg else None)


def test_a_graph_deeper_than_pythons_stack():
    y = X
    for _ in range(2 * sys.getrecursionlimit() + 1):
        y = ops.neg(y)
    assert interpret(graph_of(y=y), {"x": np.float32([1])})["y"] == -1
    assert kinds(rewrite(graph_of(y=y), cancel_negations)) == ["Input", "neg"]
