"""Fused ops against their decompositions, and the shape rules."""

import numpy as np
import pytest

from palmtop import InputError
from palmtop.graph import (
    BOOL,
    FLOAT32,
    INT64,
    Graph,
    GraphError,
    Input,
    constant,
    dims,
    interpret,
    ops,
    rewrite,
    symbol,
)

BATCH, TOKENS = symbol("batch", min=0), symbol("tokens")


def tensor(*shape, name="x", dtype=FLOAT32):
    return Input(name, dtype, shape)()


def weight(*shape):
    return constant(np.random.default_rng(shape).normal(size=shape), FLOAT32)


def run(output, inputs):
    return interpret(graph_of(output), inputs)["y"]


def graph_of(output):
    outputs = {"y": output}
    return Graph(tuple(node for node in Graph((), outputs).nodes if isinstance(node.op, Input)), outputs)


def decomposed(output):
    return rewrite(graph_of(output), lambda node: node.op.decompose(*node.inputs)).outputs["y"]


X, RESIDUAL = tensor(BATCH, TOKENS, 6), tensor(BATCH, TOKENS, 5, name="residual")
QKV = [tensor(BATCH, 2, *rest, name=name) for name, rest in zip("qkv", [(TOKENS, 4), (7, 4), (7, 3)], strict=True)]
MASK = tensor(BATCH, 1, 1, 7, name="mask")
HALF_GELU_PLUS_SECOND = ops.Formula(
    (
        ops.Term(ops.Literal(FLOAT32, np.float32(0.5).tobytes()), (), FLOAT32),
        ops.Term(ops.Gelu(), (0,), FLOAT32),
        ops.Term(ops.mul, (2, 3), FLOAT32),
        ops.Term(ops.add, (4, 1), FLOAT32),
    )
)
FUSED = {
    "gelu": ops.Gelu()(X),
    "gelu by tanh": ops.Gelu(approximate=True)(X),
    "softmax": ops.Softmax(2)(X),
    "log softmax": ops.LogSoftmax(2)(X),
    "softmax on a symbolic axis": ops.Softmax(1)(X),
    "layer norm": ops.LayerNorm(0.01)(X, weight(6), ops.neg(weight(6))),
    "formula": HALF_GELU_PLUS_SECOND(X, weight(6)),
    "linear": ops.Linear()(X, weight(5, 6), weight(5)),
    "linear on a vector": ops.Linear()(tensor(6), weight(5, 6), weight(5)),
    "linear with an epilogue": ops.Linear(HALF_GELU_PLUS_SECOND)(X, weight(5, 6), weight(5), RESIDUAL),
    "attention": ops.Attention(0.3)(*QKV),
    "attention with a mask": ops.Attention(0.3, zero_nan=True)(*QKV, MASK),
}


def random_inputs(output, **sizes):
    random = np.random.default_rng(0)
    nodes = graph_of(output).inputs
    return {node.op.name: random.normal(0, 2, dims.concrete(node.shape, sizes)).astype(FLOAT32) for node in nodes}


@pytest.mark.parametrize(("batch", "tokens"), [(0, 2), (1, 1), (3, 5)])
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_op_equals_its_decomposition(name, batch, tokens):
    fused = FUSED[name]
    inputs = random_inputs(fused, batch=batch, tokens=tokens)
    plain = decomposed(fused)
    assert fused.op not in {node.op for node in graph_of(plain).nodes}
    np.testing.assert_allclose(run(plain, inputs), run(fused, inputs), atol=1e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize(("zero_nan", "result"), [(True, 0), (False, np.nan)])
def test_attention_to_nothing(zero_nan, result):
    fused = ops.Attention(0.3, zero_nan)(*QKV, MASK)
    inputs = random_inputs(fused, batch=2, tokens=3)
    inputs["mask"][0] = -np.inf
    for output in (run(fused, inputs), run(decomposed(fused), inputs)):
        np.testing.assert_array_equal(output[0], result)
        assert np.isfinite(output[1]).all()


@pytest.mark.parametrize("name", ["linear", "attention"])
def test_a_product_costs_what_its_matrix_products_do(name):
    parts = [node for node in graph_of(decomposed(FUSED[name])).nodes if node.op == ops.matmul]
    assert FUSED[name].op.cost(FUSED[name]) == sum(node.op.cost(node) for node in parts) != 0


def test_integer_division_rounds_toward_zero():
    quotient = ops.div(constant([7, -7, 7, -7, 7]), constant([2, 2, -2, -2, 0]))
    assert run(quotient, {}).tolist() == [3, -3, -3, 3, 0]


@pytest.mark.parametrize(("index", "wraps"), [(3, False), (-1, False), (3, True), (-4, True)])
def test_an_index_outside_its_table(index, wraps):
    with pytest.raises(InputError, match=f"index {index} .* 3 rows"):
        run(ops.Gather(wraps=wraps)(weight(3, 2), constant([0, index])), {})


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        (ops.add, (X, RESIDUAL), "6 and 5"),
        (ops.add, (tensor(BATCH), tensor(TOKENS)), "batch and tokens"),
        (ops.add, (X, tensor(6, dtype=INT64)), "different types"),
        (ops.exp, (tensor(6, dtype=INT64),), "does not take int64"),
        (ops.where, (X, X, X), "must be bool"),
        (ops.matmul, (X, weight(5, 6)), "6 and 5"),
        (ops.matmul, (X, weight(6)), "two axes"),
        (ops.matmul, (tensor(6, 6, dtype=BOOL),) * 2, "does not take bool"),
        (ops.Linear(), (X, tensor(5, 6), weight(5)), "must be constants"),
        (ops.Linear(), (X, weight(5, 6), weight(4)), "one bias for each channel"),
        (ops.Attention(1), (QKV[0], QKV[2], QKV[2]), "4 and 3"),
        (ops.Attention(1), (*QKV, tensor(BATCH, 1, 1, 8)), "7 and 8"),
        (ops.LayerNorm(0), (X, weight(5), weight(6)), "5 and 6"),
        (ops.Softmax(3), (X,), "no axis 3"),
        (ops.CumSum(0), (tensor(6, dtype=BOOL),), "cannot add up bool"),
        (ops.Reshape((BATCH, 6)), (X,), "do not match"),
        (ops.Transpose((0, 0, 1)), (X,), "not an order"),
        (ops.Broadcast((TOKENS, 6)), (X,), "cannot broadcast"),
        (ops.Concat(1), (X, RESIDUAL), "6 and 5"),
        (ops.Gather(), (weight(3, 2), X), "must be int64"),
    ],
)
def test_operands_that_do_not_fit(op, operands, message):
    with pytest.raises(GraphError, match=message):
        op(*operands)
