import numpy as np
import pytest
from pass_checks import given, graph_of, kinds, optimized

from palmtop.graph import FLOAT32, constant, interpret, ops
from palmtop.passes import optimize

X = given("x", 2, 4)
VALUES = np.float32([[-0.0] * 4, [0.0, 3, -np.inf, np.nan]])

ADDITIONS = {
    "x + 0": ops.add(X, 0),
    "0 + x": ops.add(0, X),
    "x + -0": ops.add(X, -0.0),
    "x - 0": ops.sub(X, 0),
    "x - -0": ops.sub(X, -0.0),
    "both zeros": ops.add(X, constant([0.0, -0.0, 0.0, -0.0], FLOAT32)),
    "a folded zero": ops.add(X, ops.Cast(FLOAT32)(constant(0))),
    "broadcast zeros": ops.add(X, ops.Broadcast((3, 2, 4))(constant(0, FLOAT32))),
}
OBSERVERS = {
    "1 / y": lambda y: ops.div(1, y),
    "y ** -1": lambda y: ops.power(y, -1),
    "y ** -3": lambda y: ops.power(y, -3),
    "further on": lambda y: ops.div(1, ops.tanh(ops.Reshape((y.size,))(ops.mul(ops.neg(y), 2)))),
}


@pytest.mark.parametrize("addition", ADDITIONS)
@pytest.mark.parametrize("observer", OBSERVERS)
def test_an_infinity_keeps_its_sign(addition, observer):
    graph = graph_of(OBSERVERS[observer](ADDITIONS[addition]))
    before, after = (interpret(each, {"x": VALUES})["y0"] for each in (graph, optimize(graph)))
    assert np.isinf(before).any()
    np.testing.assert_array_equal(after, before, strict=True)


def test_a_negative_scale_stays_outside_a_layer_that_is_a_divisor():
    graph = graph_of(ops.div(1, ops.mul(ops.matmul(X, constant(np.ones((4, 3), FLOAT32))), -2)))
    assert np.isneginf(interpret(optimize(graph), {"x": np.zeros((2, 4), FLOAT32)})["y0"]).all()


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y,
        lambda y: ops.div(y, 3),
        ops.sigmoid,
        lambda y: ops.Softmax(1).decompose(y),
        lambda y: ops.div(y, ops.add(y, 1e-5)),
        lambda y: ops.div(y, ops.maximum(y, 1e-9)),
        lambda y: ops.div(y, ops.sqrt(ops.Reduce(ops.add, (1,))(ops.power(y, 2)))),
    ],
)
def test_the_addition_goes_where_no_result_depends_on_it(use):
    assert kinds(optimized(use(ops.add(X, 0)))) == kinds(optimized(use(X)))
