import numpy as np
import pytest
from pass_checks import BATCH, LENGTH, given, graph_of, kinds, optimized

from palmtop.graph import BOOL, FLOAT32, INT64, constant, ops
from palmtop.passes import optimize, simplify

X = given("x", BATCH, LENGTH, 6)
MASK = given("mask", BATCH, 1, LENGTH, dtype=BOOL)
swap = ops.Transpose((0, 2, 1))


@pytest.mark.parametrize(
    ("node", "left"),
    [
        (ops.div(ops.mul(ops.add(0, ops.Cast(FLOAT32)(X)), 1), 1), {}),
        (ops.sub(0, ops.div(1, X)), {"sub": 1, "div": 1}),
        (ops.add(X, constant(np.zeros((2, 1, 1, 1), np.float32))), {"Broadcast": 1}),
        (ops.bit_and(MASK, True), {}),
        (ops.bit_and(given("i", BATCH, dtype=INT64), 1), {"bit_and": 1}),
        (ops.where(ops.bit_not(MASK), given("z", *swap(X).shape), constant(0, FLOAT32)), {"Where": 1}),
        (ops.power(X, 3), {"mul": 2}),
        (swap(swap(X)), {}),
        (ops.Transpose((1, 0, 2))(swap(X)), {"Transpose": 1}),
        (ops.Reshape(X.shape)(ops.Reshape((X.size,))(X)), {}),
        (ops.Slice(2, 1, 2)(ops.Slice(2, 5, 3, -2)(X)), {"Slice": 1}),
        (ops.Slice(2, 5, 6, -1)(X), {"Slice": 1}),
        (ops.Slice(1, LENGTH, LENGTH)(ops.Concat(1)(ops.exp(X), X)), {}),
        (ops.Slice(2, 5, 2)(ops.Concat(2)(X, X)), {"Concat": 1, "Slice": 1}),
    ],
)
def test_what_is_left(node, left):
    assert kinds(optimized(node)) == left


def test_a_mask_is_expanded_last():
    wide = ops.Reshape((BATCH, 1, LENGTH, LENGTH))(swap(ops.Broadcast((BATCH, LENGTH, LENGTH))(MASK)))
    *rest, last = optimized(ops.mul(ops.sub(1, ops.Cast(FLOAT32)(wide)), -1e4)).nodes
    assert isinstance(last.op, ops.Broadcast)
    assert all(node.shape.count(LENGTH) < 2 for node in rest)


def random_movement(random, x):
    axis = int(random.integers(x.rank))
    size = x.shape[axis]
    match random.integers(7):
        case 0:
            return ops.Transpose(tuple(random.permutation(x.rank).tolist()))(x)
        case 1 if axis:
            return ops.Reshape((*x.shape[: axis - 1], x.shape[axis - 1] * size, *x.shape[axis + 1 :]))(x)
        case 2:
            parts = (2, size // 2) if size // 2 * 2 == size else (1, size)
            return ops.Reshape((*x.shape[:axis], *parts, *x.shape[axis + 1 :]))(x)
        case 3:
            return ops.Broadcast(tuple(2 if dim == 1 else dim for dim in x.shape))(x)
        case 4:
            return ops.Slice(axis, size - 1, (size + 1) // 2, -2)(x)
        case 5:
            return ops.Slice(axis, size * int(random.integers(2)), size)(ops.Concat(axis)(x, ops.neg(x)))
    return ops.add(x, int(random.integers(2)))


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_keep_their_values(seed):
    random = np.random.default_rng(seed)
    for _ in range(20):
        node = given("x", BATCH, 1, LENGTH, 4)
        for _ in range(8):
            node = random_movement(random, node)
        optimized(node)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: swap(ops.Reshape(x.shape)(x)),
        lambda x: ops.tanh(ops.Broadcast(x.shape)(ops.add(x, 0))),
        lambda x: ops.mul(ops.add(x, x), x),
        lambda x: ops.Softmax(2).decompose(ops.Gelu().decompose(x)),
    ],
)
def test_work_grows_in_step_with_the_graph(monkeypatch, step):
    visits = []
    monkeypatch.setattr("palmtop.passes.simplify.RULES", (visits.append, *simplify.RULES))

    def work(steps):
        node = ops.Broadcast((BATCH, LENGTH, 6))(given("x", 6))
        for _ in range(steps):
            node = step(node)
        visits.clear()
        optimize(graph_of(node))
        return len(visits)

    assert work(200) < 12 * work(20)
