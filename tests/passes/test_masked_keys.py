"""Attention that a model spells out, with random masks over keys that hold garbage, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from pass_checks import kinds

import palmtop
from palmtop import importers
from palmtop.passes import optimize

FILLS = [-np.inf, np.finfo(np.float32).min, -1e9, -1e4, -2.0]
GARBAGE = [np.nan, np.inf, -np.inf, 1e38, -1e32]
BATCH, HEADS, WIDTH = 2, 2, 8
node = helper.make_node


def model_of(nodes, feed, constants=()):
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()
    ]
    tensors = [numpy_helper.from_array(np.float32(value), name) for name, value in dict(constants).items()]
    graph = helper.make_graph(nodes, "attention", inputs, [helper.make_empty_tensor_value_info("y")], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def in_onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


def in_palmtop(model, feed):
    assert kinds(optimize(importers.load(model).graph))["Attention"] == 1
    with palmtop.compile(model, threads=1) as compiled:
        return compiled.run(feed)["y"]


def operands(rng, queries, keys):
    lengths = {"q": queries, "k": keys, "v": keys}
    return {name: rng.standard_normal((BATCH, HEADS, length, WIDTH), np.float32) for name, length in lengths.items()}


def spoil(rng, key, hidden):
    key[:, :, hidden] = rng.choice(GARBAGE, (BATCH, HEADS, hidden.sum(), 1))


@pytest.mark.parametrize("seed", range(24))
def test_a_selection_hides_a_key_whatever_it_holds(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 3, 9, 21]), rng.choice([2, 7, 16, 37])
    feed, constants, hidden = operands(rng, queries, keys), {}, rng.random(keys) < 0.3
    spoil(rng, feed["k"], hidden)
    nodes = [node("Transpose", ["k"], ["t"], perm=[0, 1, 3, 2]), node("MatMul", ["q", "t"], ["s0"])]
    steps = rng.permutation(["hide", "scale", *rng.choice(["select", "add"], rng.integers(3))])
    for i, step in enumerate(steps):
        scores, result, mask, number = f"s{i}", [f"s{i + 1}"], f"mask{i}", f"number{i}"
        shape = [(keys,), (BATCH, 1, 1, keys), (queries, keys), (BATCH, HEADS, queries, keys)][rng.integers(4)]
        if step == "scale":
            constants[number] = 0.25
            nodes.append(node("Mul", [scores, number], result))
        elif step == "add":
            feed[mask] = rng.standard_normal(shape, np.float32)
            nodes.append(node("Add", [scores, mask], result))
        else:
            kept = (rng.random(shape) < 0.8) & (rng.random((*shape[:-1], 1)) < 0.85)  # some rows keep nothing
            kept = kept & ~hidden if step == "hide" else kept
            is_inverted, constants[number] = rng.random() < 0.5, rng.choice(FILLS)
            feed[mask] = ~kept if is_inverted else kept
            nodes.append(node("Where", [mask, number, scores] if is_inverted else [mask, scores, number], result))
    nodes += [node("Softmax", [f"s{len(steps)}"], ["p"]), node("MatMul", ["p", "v"], ["y"])]
    model = model_of(nodes, feed, constants)
    # In a row that keeps nothing, a bias is added to a fill of -1e4, which rounds it to a thousandth.
    np.testing.assert_allclose(in_palmtop(model, feed), in_onnx_runtime(model, feed), atol=1e-3)


@pytest.mark.parametrize("queries", [2, 9])
@pytest.mark.parametrize(("mask", "is_causal"), [("bool", 0), ("bool", 1), (None, 1), ("float", 1)])
def test_the_attention_op_hides_keys_too(mask, is_causal, queries):
    """ONNX Runtime adds these masks, so it is given the keys before they are spoiled."""
    rng, keys = np.random.default_rng(0), 13
    feed = operands(rng, queries, keys)
    hidden = np.arange(keys) >= queries if is_causal else rng.random(keys) < 0.3
    if mask == "bool":
        feed["mask"] = (rng.random((queries, keys)) < 0.8) & ~hidden
        feed["mask"][1] = False
    elif mask == "float":
        feed["mask"] = rng.standard_normal((queries, keys), np.float32)
    model = model_of([node("Attention", list(feed), ["y"], is_causal=is_causal)], feed)
    expected = in_onnx_runtime(model, feed)
    spoil(rng, feed["k"], hidden)
    np.testing.assert_allclose(in_palmtop(model, feed), expected, atol=1e-5)


@pytest.mark.parametrize("is_bool", [True, False])
def test_the_attention_op_gives_zeros_only_for_a_query_that_sees_no_key(is_bool):
    feed, kept = operands(np.random.default_rng(0), 6, 6), np.ones((6, 6), bool)
    kept[0] = False
    feed["q"][:, :, :2] = np.nan
    feed["mask"] = kept if is_bool else np.where(kept, 0, -np.inf).astype(np.float32)
    model = model_of([node("Attention", list(feed), ["y"])], feed)
    result = in_palmtop(model, feed)
    assert (result[:, :, 0] == 0).all() and np.isnan(result[:, :, 1]).all()
    np.testing.assert_allclose(result, in_onnx_runtime(model, feed), atol=1e-5)


def test_an_infinite_last_value_stays_infinite():
    feed = operands(np.random.default_rng(0), 7, 7)
    feed["v"][:, :, -1, 0] = np.inf
    model = model_of([node("Attention", list(feed), ["y"])], feed)
    np.testing.assert_allclose(in_palmtop(model, feed), in_onnx_runtime(model, feed), atol=1e-5)
