import numpy as np
import pytest
from pass_checks import BATCH, given, graph_of, kinds, optimized, weights

from palmtop.errors import InputError
from palmtop.graph import FLOAT32, Constant, constant, interpret, ops
from palmtop.passes import optimize


def test_constant_expressions_are_computed():
    table = ops.mul(ops.Cast(FLOAT32)(ops.Iota(4)()), ops.sqrt(ops.Cast(FLOAT32)(ops.Size(9)())))
    assert kinds(optimized(ops.sub(given("x", BATCH, 4), table))) == {"sub": 1}


def test_a_window_placed_at_run_time_is_not_folded():
    pool = ops.Pool(ops.add, ops.Window(ops.WindowAxis(2, kernel_size=2, pad_before=BATCH), ops.WindowAxis(4)))
    assert kinds(optimized(pool(weights(1, 4, 4, 2)), given("x", BATCH))) == {"Pool": 1}


def test_large_constants_are_read_only_on_demand():
    reads = []
    array = weights(100, 200).load()
    weight = Constant(lambda: reads.append(1) or array, FLOAT32, array.shape)()
    (result,) = optimize(graph_of(ops.Concat(0)(ops.Transpose((1, 0))(weight), weights(1, 100)))).outputs.values()
    assert result.is_constant
    assert not reads
    np.testing.assert_array_equal(result.load()[:200], array.T)


def test_a_long_chain_on_a_large_constant():
    node = constant(np.zeros(5000, np.float32))
    for _ in range(2000):
        node = ops.add(node, 1)
    (result,) = optimize(graph_of(node)).outputs.values()
    assert (result.load() == 2000).all()


def test_broadcasts_are_not_blown_up():
    graph = optimized(ops.add(weights(300, 1), weights(1, 300)), ops.exp(ops.Broadcast((300, 300))(weights(300))))
    assert kinds(graph) == {"add": 1, "Broadcast": 1}


def test_equal_constants_let_equal_expressions_merge():
    x = given("x", BATCH)
    assert kinds(optimized(ops.maximum(x, 2), ops.maximum(x, 2), ops.maximum(x, 3))) == {"maximum": 2}


def test_a_bad_constant_index_is_still_reported():
    graph = optimize(graph_of(ops.Gather()(weights(4, 2), constant([3, 4]))))
    with pytest.raises(InputError, match="index 4"):
        interpret(graph, {})
