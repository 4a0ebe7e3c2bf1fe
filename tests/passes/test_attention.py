import numpy as np
import pytest
from pass_checks import BATCH, LENGTH, given, kinds, optimized

from palmtop.graph import BOOL, FLOAT32, constant, ops
from palmtop.graph.ops.movement import repeat_each
from palmtop.passes.attention import share_heads

QUERY, KEY, VALUE = (given(name, BATCH, 2, LENGTH, 4) for name in "qkv")
KEPT = given("kept", BATCH, 1, 1, LENGTH, dtype=BOOL)
BIAS = given("bias", LENGTH, LENGTH)
LOWEST = np.finfo(np.float32).min
turn = ops.Transpose((0, 1, 3, 2))
PRODUCT = ops.matmul(QUERY, turn(KEY))


def attend(scores, axis=3, guard=None):
    weights = ops.Softmax(axis)(scores)
    if guard is not None:
        weights = ops.where(ops.bit_not(ops.equal(weights, weights)), constant(guard, FLOAT32), weights)
    return ops.matmul(weights, VALUE)


def hidden(scores, fill, kept=KEPT):
    return ops.where(ops.Broadcast(scores.shape)(kept), scores, constant(fill, FLOAT32))


@pytest.mark.parametrize(
    ("scores", "scale"),
    [
        (PRODUCT, 1),
        (ops.add(BIAS, ops.div(PRODUCT, 4)), 0.25),
        (ops.mul(ops.add(PRODUCT, BIAS), 3), 3),
        (ops.matmul(ops.mul(QUERY, 0.5), ops.mul(turn(KEY), 0.25)), 0.125),
        (ops.matmul(ops.div(QUERY, 2), turn(ops.mul(KEY, 4))), 2),
        (hidden(ops.mul(PRODUCT, 0.5), LOWEST), 0.5),
        (ops.add(hidden(PRODUCT, LOWEST), BIAS), 1),
        (ops.mul(hidden(ops.add(PRODUCT, BIAS), -1e4), 0.5), 0.5),
        (hidden(hidden(PRODUCT, -9), -9, ops.less(BIAS, 1)), 1),
        (ops.where(KEPT, constant(-np.inf, FLOAT32), PRODUCT), 1),
    ],
)
@pytest.mark.parametrize("guard", [None, 0])
def test_spellings(scores, scale, guard):
    result = optimized(attend(scores, guard=guard)).outputs["y0"]
    assert (result.op.scale, result.op.zero_nan) == (scale, guard is not None)
    assert result.inputs[:3] == (QUERY, KEY, VALUE)


def test_the_mask_stays_small():
    assert optimized(attend(hidden(PRODUCT, LOWEST))).outputs["y0"].inputs[3].shape == KEPT.shape


def test_three_axes():
    query, key, value = (given(name, BATCH, LENGTH, 4) for name in "qkv")
    weights = ops.Softmax(2)(ops.add(ops.matmul(query, ops.Transpose((0, 2, 1))(key)), BIAS))
    assert kinds(optimized(ops.matmul(weights, value)))["Attention"] == 1


@pytest.mark.parametrize(
    "node",
    [
        attend(PRODUCT, axis=2),
        attend(ops.where(KEPT, PRODUCT, BIAS)),
        attend(ops.mul(PRODUCT, 1e-30)),
        attend(hidden(PRODUCT, -np.inf), guard=1),
        attend(ops.mul(PRODUCT, BIAS)),
        attend(ops.mul(PRODUCT, -1)),
        attend(ops.matmul(QUERY, given("shared", 4, LENGTH))),
    ],
)
def test_look_alikes(node):
    assert "Attention" not in kinds(optimized(node))


def test_weights_that_are_also_an_output():
    result = attend(ops.add(ops.mul(PRODUCT, 0.5), BIAS))
    assert kinds(optimized(result, result.inputs[0]))["Softmax"] == 1


def test_heads_merged_with_the_batch():
    merged = ops.Reshape((BATCH * 2, LENGTH, 4))
    query, key, value = (merged(given(name, BATCH, 2, LENGTH, 4)) for name in "qkv")
    scores = ops.Reshape((BATCH, 2, LENGTH, LENGTH))(ops.matmul(query, ops.Transpose((0, 2, 1))(key)))
    masked = ops.Reshape((BATCH * 2, LENGTH, LENGTH))(ops.add(scores, given("mask", BATCH, 1, LENGTH, LENGTH)))
    assert kinds(optimized(ops.matmul(ops.Softmax(2)(masked), value))) == {"Attention": 1, "Reshape": 1}


def test_only_heads_that_are_each_repeated_in_turn_are_shared():
    query, each = given("q", BATCH, 6, LENGTH, 4), repeat_each(KEY, 1, 3)
    tiled = ops.Broadcast((BATCH, 3, 2, LENGTH, 4))(ops.Reshape((BATCH, 1, 2, LENGTH, 4))(KEY))
    tiled = ops.Reshape(query.shape)(tiled)
    assert share_heads(ops.Attention(1)(query, each, each)).op.gqa_group_size == 3
    assert share_heads(ops.Attention(1)(query, tiled, tiled)) is None
    assert share_heads(ops.Attention(1)(query, each, query)) is None
