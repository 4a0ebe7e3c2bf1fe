"""Whole models, and the inputs that have tripped up other engines."""

import numpy as np
import pytest
from nnapi_stand_in import NPU, device, link
from op_cases import BATCH, LENGTH, LOWEST, Case

import palmtop
from palmtop import importers
from palmtop.backends.nnapi.compiler import lower
from palmtop.backends.settings import Settings
from palmtop.errors import InputError, UnsupportedError
from palmtop.graph import FLOAT32, INT64, Graph, constant, interpret, ops
from palmtop.passes import optimize

pytestmark = pytest.mark.slow

IDS = np.array([[101, 2023, 2003, 1037, 3231, 1997, 1996, 3042, 1012, 102], [101, 7592, 102, *[0] * 7]])
TEXTS = {"input_ids": IDS, "attention_mask": (IDS > 0).astype(int)}
IMAGE = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "feed", "levels"),
    [
        pytest.param("sentence-transformers/all-MiniLM-L6-v2", TEXTS, (3, 6), id="MiniLM"),
        pytest.param("timm/mobilenetv3_small_100.lamb_in1k", IMAGE, (2, 4), id="MobileNetV3"),
    ],
)
def test_a_whole_model_matches_fp32(nnapi, tmp_path, name, feed, levels):
    with palmtop.compile(name, threads=1) as model:
        expected = model.run(feed)
    library = link(optimize(importers.load(name).graph), tmp_path)
    for level in levels:
        nnapi.pose(device("vendor-npu", NPU, level))
        (outputs,), details = nnapi.run(library, feed)
        assert details["device"] == "vendor-npu"
        for output, array in outputs.items():
            np.testing.assert_allclose(array, expected[output], rtol=1e-4, atol=1e-4, err_msg=output)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_positions_are_counted_as_roberta_does_whatever_the_ids(nnapi, tmp_path, precision):
    ids = Case().input(BATCH, LENGTH, dtype=INT64)
    is_real = ops.Cast(INT64)(ops.bit_not(ops.equal(ids, 1)))
    positions = ops.add(ops.mul(ops.CumSum(1)(is_real), is_real), 1)
    graph = Graph((ids,), {"y": ops.Gather()(constant(np.arange(514), FLOAT32), positions)})
    (outputs,), _ = nnapi.run(link(graph, tmp_path, precision=precision), {"x0": [[1, 1, 0, 250001, 2049, 1, 2]]})
    assert outputs["y"].tolist() == [[1, 1, 2, 3, 4, 1, 5]]


def test_masks_and_norms_stay_finite_under_relaxed_fp16(nnapi, tmp_path):
    case = Case()
    real = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0]], np.float32).reshape(2, 1, 1, 5)

    def build(case):
        x, kept = case.input(BATCH, 2, LENGTH, 8), case.input(BATCH, 1, 1, LENGTH, fill=lambda shape: real)
        given = case.input(BATCH, 1, 1, LENGTH, fill=lambda shape: (1 - real) * LOWEST)
        masks = given, ops.mul(ops.sub(1, kept), LOWEST)
        loud = case.choice([-800, 800], LENGTH, 96)
        gain, shift = case.weight(96), case.weight(96)
        spelled = ops.LayerNorm(1e-5).decompose(loud, gain, shift)
        even = ops.LayerNorm(1e-12)(case.choice([3], LENGTH, 96), gain, shift)
        return [*(ops.Attention(0.3)(x, x, x, mask) for mask in masks), case.norm(loud), spelled, even]

    graph = case.graph(build)
    feed = case.inputs((2, 5, 1))
    (outputs,), details = nnapi.run(link(optimize(graph), tmp_path, precision="fp16"), feed)
    assert details["arithmetic"] == "fp32, relaxed to fp16"
    assert nnapi.calls("compile")[0]["relaxed"]
    for name, expected in interpret(graph, feed).items():
        assert np.isfinite(outputs[name]).all()
        rows = slice(1) if expected.ndim == 4 else slice(None)  # the second sentence has no real token
        np.testing.assert_allclose(outputs[name][rows], expected[rows], atol=1e-2)


def test_an_index_outside_its_table_is_the_usual_error(nnapi, tmp_path):
    case = Case()
    ids, places = case.input(LENGTH, dtype=INT64), case.input(LENGTH, dtype=INT64)
    table = constant(np.eye(7), FLOAT32, name="words")
    outputs = {"direct": ops.Gather()(table, ids), "computed": ops.Gather(wraps=True)(table, ops.sub(places, 2))}
    library = link(Graph((ids, places), outputs), tmp_path)
    for first, second, message in [
        (7, 0, "x0 holds 7, but the table words has rows 0 to 6"),
        (-1, 0, "x0 holds -1, but"),
        (2**40, 0, "x0 holds 1099511627776, but"),
        (0, 9, "The inputs lead to the index 7, but the table words has rows 0 to 6"),
        (0, -6, "The inputs lead to the index -8, but"),
        (0, 2**40, "A whole number at sub reaches 1099511627776"),
    ]:
        with pytest.raises(InputError, match=message):
            nnapi.run(library, {"x0": [0, first], "x1": [0, second]})


def test_every_op_that_cannot_be_lowered_is_named_at_once():
    x, ids = Case().input(LENGTH), Case().input(LENGTH, dtype=INT64)
    table = constant(np.zeros(3000), FLOAT32)
    outputs = ops.bit_not(ids, name="not"), ops.CumSum(0)(x, name="sum"), ops.Gather()(table, ops.neg(ids), name="far")
    with pytest.raises(UnsupportedError, match=r"(?s)bit_not at 'not'.*CumSum at 'sum'.*Gather at 'far'.*below 2048"):
        lower(Graph((x, ids), dict(zip("abc", outputs, strict=True))), Settings("nnapi", "fp16"))


def test_newer_levels_get_their_own_operations_and_activations_are_fused():
    def build(case):
        x = ops.maximum(case.linear(case.input(BATCH, LENGTH, 4), 4), 0)
        swish = ops.mul(x, ops.minimum(ops.maximum(ops.add(ops.mul(x, 1 / 6), 0.5), 0), 1))
        return [ops.matmul(swish, case.input(BATCH, 4, 3))]

    plans = lower(Case().graph(build), Settings("nnapi")).plans
    moves = ("RESHAPE", "TRANSPOSE", "TILE")
    assert {level: [x.name for x in plan.operations if x.name not in moves] for level, plan in plans.items()} == {
        3: ["FULLY_CONNECTED", "ADD", "MUL", "MUL", "GROUPED_CONV_2D"],
        4: ["FULLY_CONNECTED", "HARD_SWISH", "GROUPED_CONV_2D"],
        6: ["FULLY_CONNECTED", "HARD_SWISH", "BATCH_MATMUL"],
    }
