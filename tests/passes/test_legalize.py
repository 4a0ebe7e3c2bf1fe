"""`legalize` against small tables of its own."""

import numpy as np
import pytest

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, INT64, Graph, Input, interpret, ops, symbol
from palmtop.passes.legalize import KernelTable, check_each, legalize
from palmtop.passes.legalize.overflow import may_overflow_int32, overflows

X = Input("x", FLOAT32, (2, 3))()
SOFTMAX_PARTS = {ops.Reduce, ops.sub, ops.exp, ops.div}


def graph_of(output, source=X):
    return Graph((source,), {"y": output})


def test_an_op_is_decomposed_only_if_the_table_lacks_it():
    graph = graph_of(ops.Softmax(1)(X))
    assert legalize(graph, KernelTable({ops.Softmax})) == (graph, {})
    decomposed = legalize(graph, KernelTable(SOFTMAX_PARTS)).require("small")
    assert [node.op.kind for node in decomposed.nodes] == ["Input", "Reduce", "sub", "exp", "Reduce", "div"]


def test_a_missing_part_is_reported_against_each_node_that_needs_it():
    first = ops.Softmax(1)(X, name="first")
    second = ops.Softmax(0)(ops.sub(first, X), name="second")
    legalized = legalize(graph_of(second), KernelTable(SOFTMAX_PARTS - {ops.exp}))
    assert legalized.unsupported == dict.fromkeys([first, second], "there is no kernel for exp")
    with pytest.raises(UnsupportedError, match="Softmax at 'first' and 1 more: there is no kernel for exp"):
        legalized.require("small")


def test_a_node_that_the_rules_remove_is_not_reported():
    def cancel_negations(node):
        return node.inputs[0].inputs[0] if node.op == ops.neg and node.inputs[0].op == ops.neg else None

    exponential = ops.exp(ops.neg(ops.neg(X)))
    check = check_each(lambda node: "too slow" if node.op == ops.exp else None)
    table = KernelTable({ops.exp}, check=check, rules=[cancel_negations])
    assert legalize(graph_of(exponential), table).unsupported == {exponential: "too slow"}


def test_arithmetic_on_positions_is_at_risk_only_if_the_sizes_are_large():
    x = Input("x", FLOAT32, (symbol("length"),))()
    square = ops.mul(ops.Iota(x.shape[0])(), ops.Size(x.shape[0])())
    assert may_overflow_int32(graph_of(square, x), max_size=40_000) == []
    assert may_overflow_int32(graph_of(square, x), max_size=50_000) == [square]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: ops.add(x, x),
        lambda x: ops.sub(x, ops.Transpose((1, 0))(x)),
        lambda x: ops.mul(x, x),
        lambda x: ops.div(x, -1),
        lambda x: ops.matmul(x, x),
        ops.neg,
        ops.absolute,
        ops.CumSum(1),
        ops.Reduce(ops.add, (0,)),
        ops.Reduce(ops.mul, (1,)),
    ],
)
def test_every_overflow_is_flagged_and_small_values_are_not(op):
    x = Input("x", INT64, (2, 2))()
    result = op(x)
    graph = Graph((x,), {"result": result, "flag": overflows(result)})
    assert may_overflow_int32(graph_of(result, x)) == [result]

    rng = np.random.default_rng(0)
    runs = [interpret(graph, {"x": rng.choice([-(2**31), 2**31 - 1, -50_000, 0, 3], (2, 2))}) for _ in range(50)]
    wrapped = [run for run in runs if (run["result"] != run["result"].astype(np.int32)).any()]
    assert wrapped and all(run["flag"].item() for run in wrapped)
    assert not interpret(graph, {"x": np.array([[20_000, -3], [0, 7]])})["flag"].item()
