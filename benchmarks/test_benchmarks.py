"""The benchmark's own arithmetic and bookkeeping, on scripted times."""

import numpy as np
import onnx
import psutil
import pytest
from PIL import Image

from benchmarks.cache import Cache, StepError
from benchmarks.engine import Job, Setting
from benchmarks.engines.onnxruntime import REFERENCE
from benchmarks.image_models import ImageClassifier, operations
from benchmarks.interfaces import graphs
from benchmarks.interfaces.turns import Bench
from benchmarks.models import Case, TextEncoder, split_texts
from benchmarks.photographs import photograph_folder
from benchmarks.process import Worker
from benchmarks.results import CaseResult, Ratio, Row, Score, Timing, ratios
from benchmarks.timing import floor_seconds, hopeless

CASE = Case(TextEncoder("encoder", layers=12, heads=12, width=768, feed_forward=3072, input_names=()), 1, 128)


def row(name, seconds, passes=True):
    engine, precision = name.split("/")
    timing = Timing(floor=0.5, rounds=[[value] for value in seconds])
    return Row(Setting(engine, precision, precision, ""), score=Score(1, 1, passes, []), timings={1: timing})


def test_each_class_has_its_own_fastest_peer_and_palmtop_must_pass_the_gate():
    rows = [
        row("palmtop/int8", [1, 1, 1], passes=False),
        row("palmtop/bf16", [2, 2, 4]),
        row("palmtop/fp32", [5, 5, 5]),
        row("peer/int8", [3, 3, 3], passes=False),
        row("peer/bf16", [6, 8, 6]),
        row("peer/fp32", [10, 10, 10]),
    ]
    found = [(r.peer, r.palmtop, r.speedup, r.lowest, r.highest) for r in ratios(CaseResult(CASE, [1], rows))]
    assert found == [
        ("peer/bf16", "palmtop/bf16", 3, 1.5, 4),
        ("peer/int8", "palmtop/bf16", 1.5, 0.75, 1.5),
        ("peer/fp32", "palmtop/fp32", 2, 2, 2),
    ]


def test_only_peers_that_are_far_behind_in_all_their_classes_are_dropped():
    kept = [row("a/int8", [1], False), row("a/bf16", [3]), row("b/bf16", [4]), row("a/fp32", [9])]
    slow = [row("b/int8", [2], False), row("c/bf16", [5]), row("b/fp32", [14])]
    assert hopeless([*kept, *slow, row("palmtop/fp32", [99])], 1) == slow


def test_the_floor_counts_each_kind_of_product_at_its_own_limit():
    linear = 2 * 128 * 12 * (4 * 768 * 768 + 2 * 768 * 3072)
    attention = 2 * 12 * 12 * 2 * 128 * 128 * 64
    assert floor_seconds(CASE, {"fp32": 1, "bf16": 2, "int8": 4}, "int8", "bf16") == linear / 4 + attention / 2


def test_calibration_texts_are_never_scored():
    scored, calibration = split_texts()
    assert len(set(scored)) >= 30 and calibration and not set(scored) & set(calibration)


def test_calibration_photographs_are_never_scored(tmp_path):
    own, cache = tmp_path / "own", Cache(tmp_path / "cache", print)
    own.mkdir()
    for shade in range(45):
        Image.new("L", (4, 4), shade).save(own / f"{shade}.png")
    scored, calibration = (
        {np.asarray(Image.open(path))[0, 0, 0] for path in (photograph_folder(cache, own) / name).iterdir()}
        for name in ("scored", "calibration")
    )
    assert (len(scored), len(calibration), len(scored | calibration)) == (30, 15, 45)
    for shade in range(2):
        (own / f"{shade}.png").unlink()
    with pytest.raises(StepError, match="43 photographs"):
        photograph_folder(cache, own)


@pytest.mark.parametrize(
    ("speedup", "at_limit", "met"), [(1.6, 4, True), (1.5, 1.7, True), (1.4, 1.7, False), (1.55, 1.8, False)]
)
def test_a_goal_beyond_reach_is_met_near_the_limit(speedup, at_limit, met):
    assert Ratio(1, "", "", "", speedup, 0, 0, at_limit, speedup / at_limit, goal=1.6).meets_goal is met


@pytest.mark.models
def test_an_image_models_operations_are_those_that_torch_counts():
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model = ImageClassifier.from_hub("timm/mobilenetv3_small_100.lamb_in1k")
    module = model.torch_module()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 3, 224, 224))
    assert operations(model) == (counter.get_total_flops(), 0)


def test_an_entry_is_written_once_and_a_broken_one_again(tmp_path):
    def fail(target):
        target.write_text("half")
        raise StepError

    cache = Cache(tmp_path, print)
    with pytest.raises(StepError):
        cache.entry("file", 1, fail)
    assert cache.entry("file", 1, lambda target: target.write_text("whole")).read_text() == "whole"
    assert cache.entry("file", 1, fail).read_text() == "whole"
    assert cache.entry("file", 2, lambda target: target.write_text("other")).read_text() == "other"


def test_a_worker_answers_and_is_stopped_in_between(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> negate (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    inputs = {"x": np.array([1, -2], np.float32)}
    with Worker(Job(REFERENCE, str(tmp_path / "model.onnx"), 1, {"n": 2}, inputs)) as worker:
        assert worker.call("outputs", [inputs])[0].tolist() == [-1, 2]
        assert psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED


def test_a_worker_that_dies_gives_its_reason(tmp_path):
    with pytest.raises(StepError, match=r"missing\.onnx"):
        Worker(Job(REFERENCE, str(tmp_path / "missing.onnx"), 1, {}, {}))


def test_two_interfaces_take_turns_at_going_first(tmp_path):
    clock = iter(range(1, 7))
    row = Bench(Cache(tmp_path, print), threads=1, rounds=3).race("", "", clock.__next__, "peer", lambda: next(clock))
    assert (row.seconds, row.peer_seconds) == (4, 3)  # the medians of 1, 4, 5 and of 2, 3, 6


@pytest.mark.parametrize(("make", "shapes"), [(graphs.deep, 1), (graphs.wide, 1), (graphs.varied, 300)])
def test_a_made_up_graph_has_the_nodes_and_shapes_that_it_says(make, shapes):
    graph = make(600).graph
    assert len(graph.node) - (make is graphs.wide) == 600
    assert len({tuple(weight.dims) for weight in graph.initializer}) == shapes
