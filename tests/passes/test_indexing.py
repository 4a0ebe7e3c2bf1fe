import numpy as np
import pytest
from pass_checks import BATCH, LENGTH, given, kinds, optimized, weights

from palmtop.graph import constant, ops

X = given("x", BATCH, LENGTH)
COLUMNS = ops.Iota(LENGTH)()
ROWS = ops.Reshape((BATCH, 1))(ops.Iota(BATCH)())
FLAT = ops.Reshape((X.size,))(X)


@pytest.mark.parametrize(
    ("comparison", "is_settled"),
    [
        (ops.less_equal(0, COLUMNS), True),
        (ops.less(COLUMNS, 0), True),
        (ops.less(COLUMNS, ops.Size(LENGTH)()), True),
        (ops.less(COLUMNS, 8), True),
        (ops.less(COLUMNS, 7), False),
        (ops.less(0, COLUMNS), False),
        (ops.less_equal(ROWS, COLUMNS), False),
        (ops.less_equal(0, ops.sub(3, COLUMNS)), False),
    ],
)
def test_comparisons(comparison, is_settled):
    assert (comparison.op.kind not in kinds(optimized(comparison, X))) == is_settled


@pytest.mark.parametrize(
    ("table", "indices", "left"),
    [
        (FLAT, ops.add(ops.mul(ROWS, ops.Size(LENGTH)()), COLUMNS), {}),
        (weights(8, 2), ops.Slice(0, 0, LENGTH)(constant(np.arange(8))), {"Slice": 1}),
        (weights(10, 2), ops.add(COLUMNS, 2), {"Slice": 1}),
        (ops.Transpose((1, 0))(X), constant(-1), {"Slice": 1, "Reshape": 1}),
        (weights(8), ops.Broadcast(X.shape)(COLUMNS), {"Slice": 1, "Reshape": 1, "Broadcast": 1}),
    ],
)
def test_gathers_that_are_slices(table, indices, left):
    assert kinds(optimized(ops.Gather(wraps=True)(table, indices), X)) == left


@pytest.mark.parametrize(
    ("table", "indices"),
    [
        (weights(8), ops.Iota(BATCH)()),  # a batch may outgrow the table
        (weights(16), ops.mul(COLUMNS, 2)),
        (weights(8), ops.sub(COLUMNS, 1)),
        (given("table", 4), constant([0, 1, 3])),
        (FLAT, ops.add(ROWS, ops.mul(COLUMNS, ops.Size(BATCH)()))),
    ],
)
def test_gathers_that_are_not(table, indices):
    assert kinds(optimized(ops.Gather(wraps=True)(table, indices), X))["Gather"] == 1
