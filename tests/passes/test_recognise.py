"""Softmax, LayerNorm, GELU and Linear, and what only looks like them."""

import pytest
from pass_checks import BATCH, LENGTH, given, kinds, optimized, weights

from palmtop.graph import ops

X = given("x", BATCH, LENGTH, 6)


def softmax(peak_axis, total_axis):
    powers = ops.exp(ops.sub(X, ops.Reduce(ops.maximum, (peak_axis,))(X)))
    return ops.div(powers, ops.Reduce(ops.add, (total_axis,))(powers))


def test_softmax():
    assert optimized(softmax(1, 1)).outputs["y0"].op == ops.Softmax(1)
    assert "Softmax" not in kinds(optimized(softmax(1, 2)))


def normalised(axis=2, epsilon=1e-5, count=6):
    centred = ops.sub(X, ops.mean(X, (axis,)))
    variance = ops.div(ops.Reduce(ops.add, (axis,))(ops.power(centred, 2)), count)
    return ops.div(centred, ops.sqrt(ops.add(epsilon, variance)))


@pytest.mark.parametrize("epsilon", [1e-12, 0.5])
def test_layer_norm(epsilon):
    node = ops.add(weights(1, 1, 6), ops.mul(normalised(epsilon=epsilon), weights(6, seed=1)))
    assert kinds(optimized(node)) == {"LayerNorm": 1}


@pytest.mark.parametrize("node", [normalised(axis=1), normalised(count=5), normalised(epsilon=ops.exp(weights(6)))])
def test_not_layer_norm(node):
    assert "LayerNorm" not in kinds(optimized(node))


def test_a_layer_that_is_also_an_output_keeps_its_value():
    plain = normalised()
    assert kinds(optimized(ops.mul(plain, weights(6)), plain)) == {"LayerNorm": 1, "mul": 1}


def gelu(x, half=0.5, root=2**0.5, one=1):
    return ops.mul(ops.mul(x, ops.add(ops.erf(ops.div(x, root)), one)), half)


def fast_gelu(x, cubic=0.044715):
    argument = ops.mul(ops.mul(x, 0.7978845608), ops.add(1, ops.mul(ops.mul(cubic, x), x)))
    return ops.mul(ops.mul(0.5, x), ops.add(1, ops.tanh(argument)))


@pytest.mark.parametrize("spell", [gelu, fast_gelu, ops.Gelu().decompose, ops.Gelu(approximate=True).decompose])
def test_gelu(spell):
    assert kinds(optimized(spell(X))) == {"Gelu": 1}
    assert kinds(optimized(spell(ops.mul(X, 3)))) == {"Gelu": 1, "mul": 1}


@pytest.mark.parametrize("node", [gelu(X, half=0.6), gelu(X, root=1.41), gelu(X, one=2), fast_gelu(X, cubic=0.04)])
def test_not_gelu(node):
    assert "Gelu" not in kinds(optimized(node))


def dense(x, columns, seed=0, name=""):
    product = ops.matmul(x, weights(x.shape[-1], columns, seed=seed), name=name)
    return ops.add(weights(columns, seed=seed), product)


def test_linear():
    assert kinds(optimized(dense(X, 5))) == {"Linear": 1}
    assert kinds(optimized(ops.add(dense(given("x", 3, 6), 3), weights(3, 1)))) == {"Linear": 1, "add": 1}
    assert kinds(optimized(ops.matmul(given("x", 2, 3, 6), weights(2, 6, 5)))) == {"MatMul": 1}


def test_linear_needs_no_reshape_to_a_matrix():
    assert kinds(optimized(ops.Linear().decompose(X, weights(5, 6), weights(5)))) == {"Linear": 1}
    rows = ops.Reshape((BATCH * LENGTH, 6))(given("x", BATCH, LENGTH, 2, 3))
    graph = optimized(ops.Reshape((BATCH, LENGTH, 5))(dense(rows, 5)))
    assert [node.op.kind for node in graph.nodes if node.inputs] == ["Reshape", "Linear"]


def test_linears_on_one_input_merge():
    first, second = dense(X, 6, 1, "layer.query"), dense(X, 3, 2, "layer.key")
    graph = optimized(first, second, dense(first, 2), dense(first, 4))
    assert kinds(graph) == {"Linear": 2, "Slice": 4}
    assert graph.outputs["y0"].inputs[0].name == "layer.query+key"
